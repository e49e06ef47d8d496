import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError, load
from edgekit.evidence.rknn import read_attributes

LINE = (
    "  index=0, name=in, n_dims=4, dims=[1, 2, 2, 3], n_elems=12, size=12, w_stride = 4, "
    "size_with_stride=24, fmt=NHWC, type=INT8, qnt_type=AFFINE, zp=-128, scale=0.500000"
)
OLD = "index=0 name= n_dims={} dims=[{}] n_elems={} size=1 fmt=0 type={} qnt_type={} "
OLD += "fl=3 zp=127 scale=0.25"
CODES = np.arange(12, dtype="i1").reshape(1, 2, 2, 3)
REAL = (CODES + 128.0) / 2


@pytest.mark.parametrize(
    "source",
    [
        CODES.tobytes(),
        np.pad(CODES, [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=99).tobytes(),
        REAL.astype("f4").tobytes(),
        " ".join(map(str, CODES.ravel())),
    ],
    ids=["tight", "strided", "want_float", "printed"],
)
def test_line_supplies_shape_type_and_scale(source):
    np.testing.assert_array_equal(load(source, attributes=LINE), REAL)


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        (OLD.format(4, "1 8 8 3", 192, 3, 2), ((1, 8, 8, 3), "NHWC", "uint8", 0.25, 127)),
        (OLD.format(4, "8 8 3 1", 192, 4, 1), ((1, 3, 8, 8), "NCHW", "int16", 0.125, 0)),
        (OLD.format(2, "0 0 1 10", 10, 1, 0), ((1, 10), "NCHW", "float16", None, None)),
        (
            LINE.replace("n_dims=4", "n_dims=5").replace("=12", "=60"),
            ((1, 2, 2, 3, 5), "NHWC", "int8", 0.5, -128),
        ),
    ],
)
def test_older_lines(line, meaning):
    (found,) = read_attributes(line)
    assert (found.shape, found.layout, found.dtype, found.scale, found.zero_point) == meaning


def test_lines_of_one_size_need_a_name():
    log = f"{LINE}\n{LINE.replace('name=in', 'name=out').replace('zp=-128', 'zp=0')}"
    np.testing.assert_array_equal(load(CODES.tobytes(), attributes=log, name="out"), CODES / 2)
    with pytest.raises(InputError, match="all fit"):
        load(CODES.tobytes(), attributes=log)
    with pytest.raises(InputError, match="fits 5 bytes"):
        load(bytes(5), attributes=log)


@given(st.integers(0, len(LINE)), st.integers(0, 9), st.text("0123456789-=,[] .e", max_size=4))
def test_damaged_lines_are_read_or_refused(at, cut, noise):
    try:
        assert load(CODES.tobytes(), attributes=LINE[:at] + noise + LINE[at + cut :]).size
    except InputError as error:
        assert "\n" not in str(error)
