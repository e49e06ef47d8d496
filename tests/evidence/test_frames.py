import io
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit.evidence.frame_log import read_log
from edgekit.evidence.frames import read_frames

RUN = np.arange(36, dtype=np.float32).reshape(12, 3) / 4 - 2
STYLES = {
    "one line": "output: {0} {1} {2}",
    "counted": "frame {n} output = [{0}, {1}, {2}]",
    "no colon": "result {0} {1} {2}",
    "indexed": "out[0]={0}\nout[1]={1}\nout[2]={2}",
    "counted and indexed": "#{n} out[0]={0}\n#{n} out[1]={1}\n#{n} out[2]={2}",
    "after a return code": "run ret=0\nscore={0}\nscore={1}\nscore={2}",
    "under a heading": "Frame {n}\n{0} {1}\n------\n{2}",
    "wrapped": "pred: tensor([{0}, {1},\n   {2}])",
    "pairs": "outputs 0:{0} 1:{1} 2:{2}",
    "among others": "id={n} in={n},7 out={0},{1},{2} time=3.2ms ret=0",
    "printed twice": "output={0},{1},{2}\nresult: {0:.3f} {1:.3f} {2:.3f}",
    "two outputs": "prob: {0} {1}\nscore: {2}\noutput size: 12",
    "Chinese": "第{n}帧 输出：{0}, {1}, {2}",
    "bare rows": "{0} {1} {2}",
}


def logged(style, run=RUN, prefix="05-26 22:39:21.304  4758  4758 I app     : "):
    text = "\n".join(STYLES[style].format(*row, n=n) for n, row in enumerate(run.tolist()))
    return "".join(f"{prefix}{line}\n" for line in text.split("\n"))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("prefix", ["", "E/app ( 72): "])
def test_styles_of_log(style, prefix):
    np.testing.assert_array_equal(read_frames(logged(style, prefix=prefix)).values, RUN)


def test_a_log_gives_its_inputs():
    assert read_frames(logged("among others")).inputs.tolist() == [[n, 7] for n in range(12)]


def test_a_log_saved_on_windows(tmp_path):
    path = tmp_path / "日志 1.LOG"
    path.write_text("my run\n" + logged("indexed"), "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(read_frames(path).values, RUN)


def test_a_log_on_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(logged("counted").encode())))
    np.testing.assert_array_equal(read_frames("-").values, RUN)


def test_a_frame_cut_short_is_named():
    with pytest.raises(InputError, match=r"line 13: .* 2 values"):
        read_frames(logged("one line") + "output: 1 2\n")


def test_decimal_commas_are_not_split_silently():
    with pytest.raises(InputError, match="decimal comma"):
        read_frames(logged("one line", prefix="").replace(".", ","))


@pytest.mark.parametrize("suffix", [".npy", ".bin", ".txt"])
def test_a_folder_is_read_in_natural_order(suffix, tmp_path):
    save = {".npy": np.save, ".bin": lambda path, x: x.tofile(path), ".txt": np.savetxt}[suffix]
    for number, frame in enumerate(RUN):
        save(tmp_path / f"frame{number}{suffix}", frame)
    (tmp_path / "notes.txt").write_text("taken at noon")
    (tmp_path / "._frame3.npy").write_bytes(b"\0")
    np.testing.assert_array_equal(read_frames(tmp_path, dtype="float32").values, RUN)


def test_a_folder_of_two_series_is_refused(tmp_path):
    for name in ("in0", "in1", "out0", "out1"):
        np.save(tmp_path / name, RUN[0])
    with pytest.raises(InputError, match=r"one series.*in#\.npy, out#\.npy"):
        read_frames(tmp_path)


def test_an_archive_of_frames(tmp_path):
    np.savez(tmp_path / "run.npz", *RUN)
    np.testing.assert_array_equal(read_frames(tmp_path / "run.npz").values, RUN)


@pytest.mark.parametrize("shape", [(3,), (12, 3), (-1, 3)])
def test_a_raw_file_takes_the_shape_of_a_frame_or_of_the_run(shape):
    np.testing.assert_array_equal(read_frames(RUN.tobytes(), shape, "float32").values, RUN)


def test_a_raw_file_cut_short_is_refused():
    with pytest.raises(InputError, match="not whole frames"):
        read_frames(RUN.tobytes()[:-4], (3,), "float32")


@given(
    st.sampled_from(sorted(set(STYLES) - {"bare rows", "printed twice", "two outputs"})),
    st.lists(st.tuples(*[st.floats(width=32)] * 3), min_size=2, max_size=6),
)
def test_any_values_survive_a_log(style, rows):
    np.testing.assert_array_equal(read_log(logged(style, np.array(rows)))[0], rows)


PIECES = [
    "out",
    "in",
    "frame",
    "ret",
    "=",
    ":",
    " ",
    "\n",
    "[",
    "]",
    ",",
    "1",
    "0.5",
    "e",
    "-",
    "nan",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=60))
def test_any_text_gives_frames_or_an_input_error(pieces):
    with suppress(InputError):
        assert read_frames("".join(pieces) + "\n").values.size
