"""Drill cases from lessons 03 and 04. The evidence and every fix are real runs of ncnn or MNN."""

from collections.abc import Collection
from functools import lru_cache
from random import Random

import numpy as np

from edgekit.cases import gridsample, null_output
from edgekit.cases.drill.puzzle import Evidence, Fault, Puzzle
from edgekit.runtimes.child import Outcome

_CAUSES = ["null-output", "wrong-node", "gridsample-rank", "unsupported-op", "version-skew"]
_POISON = 165
_run_mnn = lru_cache(maxsize=64)(null_output.run)


def make(chance: Random, level: int) -> Puzzle:
    operator = chance.choice(["squeeze", "Resize", "GridSample"])
    if operator == "GridSample":
        return _on_ncnn(chance.choice([2, 3]), chance.choice(gridsample.PADDINGS))
    return _on_mnn(operator, chance.choice([64, 128]))


def _log(outcome: Outcome) -> str:
    return f"{outcome.log}\nThe process ended: {outcome}".strip()


def _on_mnn(operator: str, size: int) -> Puzzle:
    lesson = "04_opset_null_output"
    if operator == "squeeze":
        opset, fault = 11, Fault("null-output", "module-api", "Read the whole log.", lesson)
    else:
        opset, fault = (
            10,
            Fault("wrong-node", "opset-13", "Where in the mask is the error?", lesson),
        )

    def run(fixes: Collection[str]) -> null_output.Run:
        settings = null_output.Settings(
            13 if "opset-13" in fixes else opset,
            operator,
            size // 2 if "smaller-image" in fixes else size,
            "module" if "module-api" in fixes else "session",
            unchecked=True,
        )
        return _run_mnn(settings)

    reported = run([])
    trouble = "the app crashes" if reported.mask is None else "the mask is slightly off"
    return Puzzle(
        f"A segmentation model converts to MNN, but {trouble}. You have the ONNX `model`, its "
        "`inputs`, the `expected` mask, the `log` and any `observed` mask.",
        Evidence(
            reported.expected.copy(),
            None if reported.mask is None else reported.mask.copy(),
            null_output.network(opset, operator, size),
            null_output.inputs(size),
            log=_log(reported.outcome),
        ),
        [fault],
        _CAUSES,
        {
            "module-api": "Run it through the Module API",
            "opset-13": "Export it at opset 13",
            "smaller-image": "Halve the image, to save memory",
        },
        lambda fixes: run(fixes).verdict == "matches",
        "List the model's operators and its opset, and read the log from the top.",
        'edgekit.locate(model, runtime="mnn", inputs=inputs)',
    )


@lru_cache(maxsize=64)
def _run_ncnn(batch: int, padding: str, fixes: frozenset[str]) -> tuple[Outcome, bool]:
    source, grid = gridsample.source(batch), gridsample.swirl(batch) * 1.2
    right = gridsample.on_onnxruntime(source, grid, padding=padding)
    grid = grid.clip(-1, 1) if "clamp-grid" in fixes else grid
    threads = 1 if "one-thread" in fixes else None
    pieces = (
        zip(source, grid, right, strict=True) if "per-sample" in fixes else [(source, grid, right)]
    )
    for x, g, wanted in pieces:
        outcome = gridsample.on_ncnn(x, g, padding=padding, heap_fill=_POISON, threads=threads)
        got = outcome.outputs.get("y")
        if got is None or got.shape != wanted.shape or not np.allclose(got, wanted, atol=1e-4):
            return outcome, False
    return outcome, True


def _on_ncnn(batch: int, padding: str) -> Puzzle:
    clue = "These Mats have no batch axis. What does it make of these shapes?"
    return Puzzle(
        "A warp that works in onnxruntime fails in ncnn, and some of its coordinates are outside "
        "-1..1. You have the .param text as `model`, the `inputs` and the `log`.",
        Evidence(
            model=gridsample.param(padding=padding),
            inputs={"x": gridsample.source(batch), "g": gridsample.swirl(batch) * 1.2},
            log=_log(_run_ncnn(batch, padding, frozenset())[0]),
        ),
        [Fault("gridsample-rank", "per-sample", clue, "03_gridsample_out_of_bounds")],
        _CAUSES,
        {
            "clamp-grid": "Clamp the coordinates to -1..1",
            "one-thread": "Use one thread",
            "per-sample": "Run one sample at a time",
        },
        lambda fixes: _run_ncnn(batch, padding, frozenset(fixes))[1],
        "Print the model and the shape of each input.",
        "edgekit.check(model, inputs=inputs)",
    )
