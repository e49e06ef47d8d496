"""The frames of a native backtrace, in the notations of Android, gdb, lldb and crash reporters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

_START = re.compile(
    r"#(?P<android>\d{1,3})\s+pc\s+(?=(?:0x)?[0-9a-fA-F]{4})"
    # PyTorch's exceptions also say "frame #0:", but no address follows.
    r"|frame #(?P<lldb>\d{1,3}): (?=0x)"
    r"|#(?P<gdb>\d{1,3}) +(?=0x[0-9a-f]+\s+in\s|[A-Za-z_][^\n#]{0,400}? \((?:\)|\w+=))"
    r"|^(?P<stop>)(?=0x[0-9a-f]+ in )"
    r"|^ *(?P<apple>\d{1,3}) +(?=\S+\s+0x[0-9a-f]{5,} +[A-Za-z_]|0x[0-9a-f]{5,} [A-Za-z_]\w*::)"
    r"|^ *(?P<sentry>)(?=lib\S+ +\+0x[0-9a-f]+)"
    # The kernel and Crashlytics name only the library.
    r"|(?: error \d+ in |\bSIG[A-Z]+ 0x[0-9a-f]+\n)(?P<bare>)(?=[\w.+-]+(?:\[|\.so\b))",
    re.MULTILINE,
)
_ANDROID = (
    r"\S+ (?:\[anon:[^\]]*\]|<[^>]*>|(?P<library>(?:\[[^\]]*\]|<[^>]*>|[^\s(:`])++))"
    r"(?: \((?:offset|deleted)[^)]*\))*"
    r"(?:(?: \((?!Build)|: Routine ?)(?P<symbol>.*?)(?:\+(?P<offset>\d{1,12})\)| at \S+:|$))?"
)
_GDB = r"(?:0x\w+ in )?(?P<symbol>.*?)(?:\)(?: const)? (?:from|at) (?P<library>\S+)|$)"
_NOTATIONS = {
    "android": _ANDROID,
    "lldb": r"\S+(?: (?P<library>[^`\s]+)`(?:.*? \[inlined\] )?(?P<symbol>.*))?",
    "gdb": _GDB,
    "stop": _GDB,
    "apple": r"(?:(?P<library>\S+) )??0x\w+ (?P<symbol>.*)",
    "sentry": r"(?P<library>\S+) \S+ ?(?P<symbol>.*)",
    "bare": r"(?P<library>[\w.+-]+)(?P<symbol>)",
}
_NULL = re.compile(r"^(?:0x)?0+\b|\bthis(?:@entry)?=0x0+\b")
_SOURCE_FILE = re.compile(r"\.(?:c|cc|cpp|cxx|h|hpp|S|cu|mm|tcc)(?::\d+)*$|:\d+$")
_SYSTEM_LIBRARY = re.compile(
    r"(?:lib(?:c|m|pthread|c\+\+\w*|stdc\+\+|gcc_s|art|base|log|sigchain|asan|system_\w+)|ld"
    r"|ntdll|ucrtbase|KERNELBASE)(?:[-.]|$)|\[vdso\]"
)
_PLUMBING = re.compile(
    r"(?:_*(?:GI_+)?(?:libc_)?(?:abort|raise|tgkill|gsignal|pthread_kill|assert|assert2|free|cfree"
    r"|malloc|calloc|realloc|int_free|int_malloc|memcpy|memmove|memset|strlen|message|fortify"
    r"|stack_chk|cxa|Unwind|clang_call_terminate|demangling|unlink_chunk|munmap_chunk)(?:_\w+)?)$"
    r"|_+GI_|(?:std|__cxxabiv1|__gnu_cxx|scudo)::|operator (?:new|delete)"
)
_LONGEST_FRAME = 3000


@dataclass(frozen=True)
class Frame:
    number: int
    library: str | None
    function: str | None
    source: str | None = None
    offset: int = 0
    """Bytes past the symbol. In a stripped library, that is only the nearest exported one."""
    shows_null: bool = False
    """The debugger shows the frame's address, or its `this`, as zero."""

    @property
    def known(self) -> bool:
        return bool(self.library or self.function)

    @property
    def in_system_library(self) -> bool:
        return bool(_SYSTEM_LIBRARY.match(self.library or ""))

    @property
    def is_plumbing(self) -> bool:
        """Part of the C or C++ library, even if linked statically."""
        return bool(_PLUMBING.match(self.function or ""))

    def __str__(self) -> str:
        place = self.library or self.source
        if self.function and place:
            return f"{self.function} ({place})"
        return self.function or place or "unknown code"


def read_frames(text: str) -> Iterator[tuple[int, Frame]]:
    """Each frame with its position. A frame may be wrapped, or fused with the next."""
    number, printed = -1, None
    for start, following in pairwise([*_START.finditer(text), None]):
        assert start and start.lastgroup
        end = min(following.start() if following else len(text), start.end() + _LONGEST_FRAME)
        body = _unwrapped(text[start.end() : end])
        if parts := re.match(_NOTATIONS[start.lastgroup], body):
            # The Play Console numbers every frame #00, and Sentry numbers none.
            before, printed = printed, start[start.lastgroup]
            runs_on = printed == before and start.lastgroup in ("android", "sentry")
            number = number + 1 if runs_on else int(printed or 0)
            yield start.end(), _frame(number, parts)


def _unwrapped(text: str) -> str:
    """The first line, and those after it that plainly continue it."""
    body, *lines = text.split("\n")
    for line in lines:
        unfinished = body.count("(") > body.count(")") or len(body.split()) < 2
        continues = line.lstrip().startswith(
            ("at ", "from ", "(", "const ", "Routine ", "[inlined]")
        )
        if not (
            unfinished
            or continues
            or body.endswith((" in", " at", " from", ":", "Routine", "[inlined]"))
        ):
            break
        body += " " + line
    return " ".join(body.split())


def _frame(number: int, parts: re.Match[str]) -> Frame:
    file = re.split(r"[/\\!]", parts["library"] or "")[-1]
    function = _function(parts["symbol"] or "")
    library, source = (None, file) if _SOURCE_FILE.search(file) else (file or None, None)
    offset = int(parts.groupdict().get("offset") or 0)
    return Frame(number, library, function, source, offset, bool(_NULL.search(parts.string)))


def _function(symbol: str) -> str | None:
    """The qualified name, without return type, template arguments, parameters or offset."""
    symbol = symbol.replace("(anonymous namespace)::", "")
    for _ in range(12):
        symbol = re.sub(r"<[^<>]*>", "", symbol)
    name = re.split(r"\(|\[| ?\+ ?\d| at ", symbol)[0].strip()
    name = name if name.startswith("operator ") else name.rpartition(" ")[2].lstrip(":*&")
    if not re.match(r"[A-Za-z_~]", name) or "unnamed_symbol" in name:
        return None
    return _demangled(name)


def _demangled(name: str) -> str:
    """The leading names of an Itanium symbol: _ZN4ncnn3Net5clearEv is ncnn::Net::clear."""
    lead = re.match(r"_Z(N?)[KL]?(St)?", name)
    if not lead:
        return name
    parts, rest = ["std"] * bool(lead[2]), name[lead.end() :]
    while length := re.match(r"L?(\d{1,3})", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:] if lead[1] else ""
    if parts and re.match(r"[CD][0-2]", rest):
        parts.append("~" * (rest[0] == "D") + parts[-1])
    return "::".join(parts) or name
