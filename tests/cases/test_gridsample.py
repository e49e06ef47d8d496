import platform
import sys

import numpy as np
import pytest

from edgekit.cases import gridsample as case
from edgekit.cases.gridsample import Settings, Table

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs MALLOC_PERTURB_")
VERSIONS = ["ncnn", *([case.REPORTED_VERSION] if sys.version_info < (3, 13) else [])]


def test_silent_garbage_by_default_where_onnxruntime_refuses():
    run = case.run(Settings())
    output = run.outcome.outputs["y"]
    assert (run.outcome.status, output.shape) == (0, (5, 5, 60, 80))
    assert np.ptp(output[0].ravel()[17_000:]) == 0
    assert "Last dimension of grid: 2" in run.refusal


@pytest.mark.parametrize("runtime", VERSIONS)
def test_a_poisoned_heap_crashes_and_one_sample_at_a_time_does_not(runtime):
    source, grid = case.source(), case.swirl()
    crash = case.on_ncnn(source, grid, heap_fill=165, runtime=runtime)
    assert crash.signal == "SIGSEGV"
    assert crash.facts["version"].startswith(runtime.partition("==")[2])
    fixed = case.on_ncnn(source[4], grid[4], heap_fill=165, runtime=runtime).outputs["y"]
    np.testing.assert_allclose(fixed, case.on_onnxruntime(source, grid)[4], atol=1e-5)


def test_the_reports_table():
    assert case.offset_table(Settings()) == Table(written=176_000, read=264_000)


@pytest.mark.parametrize("shape", [(5, 60, 80), (3, 10, 25), (8, 35, 10)])
def test_the_calculated_table_ends_where_ncnns_does(shape):
    settings = Settings(*shape, padding="border", heap_fill=85)
    output = case.run(settings).outcome.outputs["y"][0]
    assert (np.flatnonzero(output).max() + 1) * 11 == case.offset_table(settings).written


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_last_axis_of_three_is_sound(mode):
    run = case.run(Settings(last_axis=3, mode=mode, heap_fill=165))
    np.testing.assert_allclose(run.outcome.outputs["y"], run.expected, atol=1e-5)


def test_the_reports_preprocessing():
    calls = [([], [0.229, 0.224, 0.225]), ([0.485, 0.456, 0.406], [])]
    assert case.preprocess_on_ncnn([255, 128, 0], calls) == pytest.approx([57.91, 28.216, -0.406])
