import numpy as np
import pytest

from edgekit.cases.raw_input import Config, Settings, corners, simulate, tidl_reads


@pytest.mark.parametrize(
    ("file", "config", "seen"),
    [
        ("FA", Config(), 250),
        ("FA", Config(quant_factor=255), 250 / 255),
        ("FA", Config(in_scale=1 / 255), 250 / 255),
        ("FA", Config(quant_factor=255, in_scale=1 / 255), 250 / 255 / 255),
        ("FBFA7A3F", Config("float32", 255), 250 / 255),
        ("FAFA", Config("uint16", 65535), 250 / 255),
        ("7D", Config("int8", 127), 125 / 127),
        ("7A", Config("int8", 255, -128), 250 / 255),
    ],
)
def test_the_first_element_and_the_zeros_after_a_short_file(file, config, seen):
    values = tidl_reads(bytes.fromhex(file), config, (2,))
    assert values == pytest.approx([seen, -config.zero_point / config.quant_factor])


def test_the_detector_finds_the_corners_of_a_square():
    image = np.zeros((40, 40))
    image[10:30, 10:30] = 1
    assert corners(image).tolist() == [[10, 10], [10, 29], [29, 10], [29, 29]]


@pytest.mark.parametrize(
    "mistake",
    [
        {"normalise": True},
        {"dtype": "float32"},
        {"row_padding": 1},
        {"zero_point": 128},
        {"colour": True, "interleaved": True},
    ],
)
def test_each_mistake_loses_corners_that_the_right_file_keeps(mistake):
    right, wrong = (simulate(Settings(quant_factor=255, **change)) for change in ({}, mistake))
    assert right.error.max() < 1e-6
    assert right.corners_kept == len(right.intended_corners) > 10
    assert wrong.corners_kept < right.corners_kept
