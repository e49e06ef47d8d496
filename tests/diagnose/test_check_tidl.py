import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit.diagnose.check.tidl import check_tidl

BASE = """# A comment of its own
modelType = 2
inputNetFile = "a=b/my net.onnx" # fine after a string
inWidth  = 8
inHeight = 6
inNumChannels = 1
inFileFormat = 1
numFrames = 1
outElementType = 6
inData = "/board/in.y"
"""
NORMALISED = "inDataNorm = 1\ninMean = 0\ninScale = 0.003921569\n"
REAL = np.linspace(0, 0.98, 48, dtype="f4").reshape(6, 8)


@pytest.mark.parametrize("more", ["inQuantFactor = 255", "inTensorScale = 255#glued", NORMALISED])
def test_healthy(more, tmp_path):
    (tmp_path / "in.y").write_bytes((REAL * 255).astype("u1").tobytes())
    report = check_tidl(BASE + more, tmp_path, {"image": REAL})
    assert (report.verdict, report.notes) == ("clean", [])


def test_two_inputs_are_healthy():
    text = "inWidth = 8 4\ninHeight = 6 4\ninNumChannels = 1 2\n"
    text += "inDataNorm = 1 0\ninMean = 0\ninScale = 0.004"
    assert check_tidl(text, None, [REAL]).verdict == "clean"


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        (BASE.replace("6\ninNum", "6inNum"), "inNumChannels", "fused"),
        (BASE.replace("6\ninNum", "6 inNum"), "inNumChannels", "fused"),
        (BASE.replace("inHeight = ", "inHeight="), "inHeight", "blanks"),
        (BASE.replace("inHeight = ", "inHeight ＝ "), "inHeight", "blanks"),
        (BASE.replace("= 8", "= 8 # pixels"), "inHeight", "swallows inHeight."),
        (BASE.replace("= 8", "= wide"), "inWidth", "needs numbers"),
        (BASE + "inQuantfactor = 255", "inQuantfactor", "skipped"),
        (BASE + "inMean = 1e40", "inMean", "needs numbers"),
        (BASE + "inWidth = 9", "inWidth", "twice"),
        (BASE + "inMean = 0,0", "inMean", "blanks alone"),
        (BASE + "inScale = 0.5", "inDataNorm", "ignored"),
        (BASE + "inDataNorm = 1\ninMean = 0", "inScale", "0 values"),
        (BASE + NORMALISED + "inQuantFactor = 255", "inQuantFactor", "both scale"),
        (BASE + "inQuantFactor = 0.0039", "inQuantFactor", "inverted"),
        (BASE + "rawDataInElementType = 2", "rawDataInElementType", "not rescale"),
        (BASE.replace("in.y", "in.png"), "inFileFormat", "picture"),
        (BASE.replace("inFileFormat = 1", "inFileFormat = 2"), "inFileFormat", "raw file"),
    ],
)
def test_mistakes(text, key, cause):
    (finding,) = check_tidl(text).findings
    assert (finding.kind, finding.evidence["key"]) == ("config", key)
    assert cause in finding.summary


@pytest.mark.parametrize(
    "given", [REAL, [REAL[None, None]], "x=[[0.98 ... 0.5]\n...\n[0.25 ... 0.3]]"]
)
def test_missing_factor(given):
    (finding,) = check_tidl(BASE, None, given).findings
    assert "missing" in finding.summary
    assert finding.fix == "inQuantFactor = 255"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bytes(40), "zeros"),
        (b"", "zeros"),
        (bytes(50), "header"),
        (REAL.tobytes(), "float32"),
        (bytes(144), "channels"),
    ],
)
def test_raw_file_of_the_wrong_size(content, cause, tmp_path):
    (tmp_path / "in.y").write_bytes(content)
    (finding,) = check_tidl(BASE, tmp_path).findings
    assert cause in finding.summary
    assert (finding.evidence["bytes"], finding.evidence["expected_bytes"]) == (len(content), 48)


def test_raw_file_is_compared_with_the_input(tmp_path):
    (tmp_path / "in.y").write_bytes(REAL.astype("u1").tobytes())
    (finding,) = check_tidl(BASE + "inQuantFactor = 255", tmp_path, REAL).findings
    assert "differ" in finding.summary


def test_other_text_is_refused():
    with pytest.raises(InputError, match="no TIDL config"):
        check_tidl("width = 8")


@given(st.integers(0, 260), st.integers(0, 9), st.text('0123456789-=, #"\n.e', max_size=5))
def test_damaged_configs_get_an_answer(at, cut, noise):
    text = BASE + NORMALISED
    try:
        assert check_tidl(text[:at] + noise + text[at + cut :], None, REAL).to_dict()["summary"]
    except InputError as error:
        assert "\n" not in str(error)
