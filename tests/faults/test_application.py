import numpy as np
import pytest
from PIL import Image, ImageOps

from edgekit.faults import application
from tests.benchmarks.frame_cases import portrait


def test_bilinear_is_ncnns():
    ncnn = pytest.importorskip("ncnn")
    picture = np.asarray(portrait())
    rgb = ncnn.Mat.PixelType.PIXEL_RGB
    theirs = ncnn.Mat.from_pixels_resize(picture, rgb, *picture.shape[1::-1], 64, 48)
    ours = application.stretch(picture, (48, 64)).transpose(2, 0, 1)
    assert np.abs(np.array(theirs) - ours).max() <= 1


def test_letterbox_is_pillows():
    image = portrait().crop((0, 0, 400, 200))
    theirs = ImageOps.pad(image, (64, 64), Image.BILINEAR, color=(114,) * 3)
    ours = application.letterbox(np.asarray(image), (64, 64), application.Habits("antialiased"))
    np.testing.assert_array_equal(ours, theirs)


def test_centre_crop_keeps_the_middle():
    picture = np.arange(36, dtype=np.uint8).reshape(2, 6, 3)
    for habits in (application.Habits(), application.Habits(crops_first=True)):
        np.testing.assert_array_equal(
            application.centre_crop(picture, (2, 2), habits), picture[:, 2:4]
        )


def test_strides():
    rows = np.array([[1, 2], [3, 4], [5, 6]])
    assert application.wrong_stride(rows, 2, 3, 2).tolist() == [[1, 2], [0, 3], [4, 0]]
    assert application.wrong_stride(rows, 2, 2, 3).tolist() == [[1, 2], [4, 5], [0, 0]]


def test_the_two_layout_mistakes_undo_each_other():
    tensor = np.arange(12).reshape(3, 2, 2)
    written = application.wrong_axis_order(tensor, (1, 2, 0))
    assert written[0].tolist() == [[0, 4], [8, 1]]
    np.testing.assert_array_equal(application.read_in_axis_order(written, (1, 2, 0)), tensor)
