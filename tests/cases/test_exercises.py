"""Near misses. The right answers are in the trainer's guide, which runs as a test."""

import numpy as np
import pytest

from edgekit.cases import exercises
from edgekit.cases.incoherence import INPUT, OUTPUT


def test_running_each_frame_until_it_comes_back_is_wasteful():
    def detect_all(npu, frames):
        results = []
        for frame in frames:
            npu.inputs_set(frame)
            for _ in range(4):
                npu.run()
            results.append(npu.outputs_get().values)
        return results

    mark = exercises.check_pairing(detect_all)
    assert not mark.passed
    assert "48 runs" in mark.reason


@pytest.mark.parametrize(("left_out", "reason"), [(0, "old input"), (1, "0x55"), (3, "had cached")])
def test_each_sync_is_needed(left_out, reason):
    def one_frame(system, data, run_npu):
        system.cpu_write(INPUT, data)
        system.cpu_write(OUTPUT, b"\x55" * len(data))
        calls = [
            lambda: system.flush(INPUT, len(data)),
            lambda: system.flush(OUTPUT, len(data)),
            run_npu,
            lambda: system.invalidate(OUTPUT, len(data)),
        ]
        for call in calls[:left_out] + calls[left_out + 1 :]:
            call()
        return system.cpu_read(OUTPUT, len(data))

    mark = exercises.check_syncs(one_frame)
    assert not mark.passed
    assert reason in mark.reason


def test_the_guard_must_look_at_the_grids_rank_too():
    assert not exercises.check_guard(lambda source, grid: grid[-1] == len(source) - 1).passed


def test_a_loop_is_a_subgraph_too():
    mark = exercises.check_subgraph_finder(lambda m: any(n.op_type == "If" for n in m.graph.node))
    assert not mark.passed
    assert "Loop" in mark.reason


@pytest.mark.parametrize(
    ("codes", "reason"),
    [
        (lambda x: np.round(x * 300 - 128), "wrapped"),
        (lambda x: (x * 300 - 128).clip(-128, 127), "truncating"),
        (lambda x: np.round(x * 127), "factor"),
    ],
)
def test_each_trap_in_the_raw_file_is_named(codes, reason):
    mark = exercises.check_raw_file(
        lambda image: codes(image).astype("i4").astype("i1").transpose(2, 0, 1).tobytes()
    )
    assert not mark.passed
    assert reason in mark.reason
