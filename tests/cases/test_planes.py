import numpy as np
import pytest

from edgekit.cases.workbench.planes import MOST_SAMPLES, Buffer
from edgekit.faults.storage import Storage

TENSOR = np.arange(2 * 5 * 6 * 7, dtype=np.float32).reshape(2, 5, 6, 7)


@pytest.mark.parametrize(
    "storage",
    [
        Storage(),
        Storage("int16", big_endian=True, order=(0, 2, 3, 1), row_stride=40, zero_point=3),
        Storage("float16", block=4, row_stride=32, plane_stride=200, scale=0.5),
    ],
)
def test_every_plane_is_read_in_place(storage):
    buffer = Buffer(storage.pack(TENSOR), storage, TENSOR.shape)
    planes = [buffer.plane(number).values for number in range(buffer.planes)]
    np.testing.assert_array_equal(planes, TENSOR.reshape(10, 6, 7))


@pytest.mark.parametrize(
    ("shape", "planes", "size"),
    [((), 1, (1, 1)), ((1, 1000, 1, 1), 1, (1, 1000)), ((20, 30, 3), 3, (20, 30))],
)
def test_which_axes_make_a_plane(shape, planes, size):
    buffer = Buffer.of(np.zeros(shape, bool))
    assert (buffer.planes, buffer.plane(0).size) == (planes, size)


def test_a_large_plane_is_thinned_and_a_short_buffer_ends_in_nan():
    values = Buffer(np.ones(500_000, np.uint8), Storage("uint8"), (1000, 1000)).plane(0).values
    assert values.shape == (MOST_SAMPLES, MOST_SAMPLES)
    assert np.isnan(values).mean() == 0.5
