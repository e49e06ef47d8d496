import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edgekit.evidence.crash import read_crashes

LIBC = "/apex/com.android.runtime/lib64/bionic/libc.so"
LOGS = {
    "tombstone past abort": (
        f"""signal 6 (SIGABRT), code -1 (SI_QUEUE), fault addr --------
Abort message: 'no such blob'
    #00 pc 000000000004f1a0  {LIBC} (abort+164) (BuildId: 12ab)
    #01 pc 0000000000000a10  /data/app/x/lib/arm64/libseg.so (std::terminate()+56)
    #02 pc 0000000000000b20  /x/base.apk!libseg.so (offset 0x4000) (void Seg<int>::run(int)+8)
""",
        ("SIGABRT", None, "libseg.so", "Seg::run"),
    ),
    "mangled": (
        """signal 11 (SIGSEGV), code 2 (SEGV_ACCERR), fault addr 0x7a11000
    #00 pc 0001a2b4  /data/app/x/lib/arm/libMNN.so (_ZNK3MNN6Tensor4sizeEv+20)
""",
        ("SIGSEGV", 0x7A11000, "libMNN.so", "MNN::Tensor::size"),
    ),
    "old abort message under another signal": (
        """signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x18
Abort message: 'stale'
    #00 pc 0001a2b4  /data/app/x/lib/arm/libseg.so
""",
        ("SIGSEGV", 0x18, "libseg.so", None),
    ),
    "play console": (
        f"""  #00  pc 0x0000000000011111  {LIBC} (memcpy+12)
  #00  pc 0x0000000000022222  /data/app/[package name]/split_config.arm64_v8a.apk!libort.so
""",
        (None, None, "libort.so", None),
    ),
    "ndk-stack": (
        """signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x52f000
Stack frame #00 pc 0052f000  <unknown>
Stack frame #01 pc 00001234  /data/app/x/libseg.so: Routine seg::blur(float*) at blur.cpp:?
""",
        ("SIGSEGV", 0x52F000, "libseg.so", "seg::blur"),
    ),
    "sentry": (
        "SIGBUS\nlibc +0x1000 memset\nlibncnn +0x2000 ncnn::Mat::fill\n",
        ("SIGBUS", None, "libncnn", "ncnn::Mat::fill"),
    ),
    "gdb, wrapped, with an announcement among the arguments": (
        """Program received signal SIGABRT, Aborted.
#0  __GI_raise (sig=6) at ../sysdeps/posix/raise.c:26
#1  0x00007f0000001000 in __assert_fail_base (fmt="Assertion `%s' failed") at assert.c:94
#2  0x00007f0000002000 in seg::run(int, std::vector<int, std::allocator<int> >&) const ()
   from /opt/seg/libseg.so.1
""",
        ("SIGABRT", None, "libseg.so.1", "seg::run"),
    ),
    "gdb with other threads": (
        """Thread 2 received signal SIGSEGV, Segmentation fault.
0x00007f0000001000 in ?? () from /usr/lib/librknnrt.so
#0  0x00007f0000003000 in idle () from /usr/lib/libother.so
""",
        ("SIGSEGV", None, "librknnrt.so", None),
    ),
    "lldb": (
        """* thread #3, stop reason = EXC_BAD_ACCESS (code=1, address=0x10)
  * frame #0: 0x00000001000a1000 Camera`seg::run(this=0x0000000000000000) at seg.cpp:12:5
""",
        ("SIGSEGV", 0x10, "Camera", "seg::run"),
    ),
    "apple": (
        """Exception Type:  EXC_BAD_ACCESS (SIGSEGV)
Exception Subtype: KERN_INVALID_ADDRESS at 0x0000000000000008
0   libsystem_platform.dylib   0x00000001be5e1000 _platform_memmove + 8
1   Camera                     0x0000000100011000 seg::run() + 76
""",
        ("SIGSEGV", 8, "Camera", "seg::run"),
    ),
    "crashlytics": (
        "SIGILL 0x0000000060001000\nlibMNN.so\n",
        ("SIGILL", 0x60001000, "libMNN.so", None),
    ),
    "kernel": (
        "seg[41]: segfault at 20 ip 00007f01 sp 00007ffe error 4 in libseg.so[7f00+1000]",
        ("SIGSEGV", 0x20, "libseg.so", None),
    ),
    "one line": (
        "Fatal signal 11 (SIGSEGV), code 1, fault addr 0x0 in tid 77 (main)",
        ("SIGSEGV", 0, None, None),
    ),
    "very old android": (
        "Fatal signal 11 (SIGSEGV) at 0xdead0000 (code=1)",
        ("SIGSEGV", 0xDEAD0000, None, None),
    ),
    "windows": ("exit code -1073741819 (0xC0000005)", ("SIGSEGV", None, None, None)),
    "visual studio": (
        "0xC0000005: Access violation reading location 0x0000000000000040.",
        ("SIGSEGV", 0x40, None, None),
    ),
    "shell": ("Illegal instruction (core dumped)", ("SIGILL", None, None, None)),
    "chinese shell": ("段错误 (核心已转储)", ("SIGSEGV", None, None, None)),
}


@pytest.mark.parametrize("name", LOGS)
def test_signal_address_and_telling_frame(name):
    text, expected = LOGS[name]
    (crash,) = read_crashes(text)
    frame = crash.telling_frame
    place = (frame.library, frame.function) if frame else (None, None)
    assert (crash.signal, crash.address, *place) == expected


@pytest.mark.parametrize(
    "text",
    [
        "installing a SIGSEGV handler",
        "frame #0: c10::Error::Error(std::string) + 0x57 (0x7f00 in libc10.so)",
        "see issue #12 for more (and #13)",
        "The download was Aborted",
    ],
)
def test_words_about_crashes_are_no_crash(text):
    assert read_crashes(text) == []


def test_repeats_are_one_crash_and_another_place_is_another():
    first, second = LOGS["mangled"][0], LOGS["ndk-stack"][0]
    crashes = read_crashes(first + "Process 7 exited due to signal 11\n" + first + second)
    assert [crash.address for crash in crashes] == [0x7A11000, 0x52F000]


WORD = st.from_regex(r"Seg[a-z]{1,8}", fullmatch=True)


@given(st.integers(0, 2**64 - 1), WORD, st.lists(WORD, min_size=1, max_size=4), st.booleans())
@example(0xC0000005, "Seg", ["Seg"], False)  # An address, not the exit code of Windows.
def test_any_tombstone_is_read_back(address, library, names, mangled):
    function = "::".join(names)
    symbol = "_ZN" + "".join(f"{len(name)}{name}" for name in names) + "Ev" if mangled else function
    (crash,) = read_crashes(
        f"signal 7 (SIGBUS), code 1 (BUS_ADRALN), fault addr {address:#x}\n"
        f"#00 pc 00001000  {LIBC} (memcpy+4)\n#01 pc 00002000  /lib/lib{library}.so ({symbol}+4)"
    )
    frame = crash.telling_frame
    assert (crash.address, frame.library, frame.function) == (address, f"lib{library}.so", function)


PIECES = [
    line[:cut] for text, _ in LOGS.values() for line in text.split("\n") for cut in (24, None)
]


@given(st.lists(st.sampled_from([*PIECES, "\n", "\n"]) | st.text(max_size=4), max_size=14))
def test_any_jumble_gives_only_crashes_with_substance(pieces):
    for crash in read_crashes("".join(pieces)):
        assert crash.signal or crash.frames
        numbers = [frame.number for frame in crash.frames]
        assert numbers == sorted(set(numbers))
