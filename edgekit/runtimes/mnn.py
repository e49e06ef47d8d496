"""MNN's converter and runtime, in a child process."""

from dataclasses import replace
from typing import Literal

import onnx

from edgekit.runtimes.child import DEFAULT_TIMEOUT, Outcome, Tensors, run_model
from edgekit.runtimes.environments import Environment, environment

Api = Literal["session", "module"]

# The converter copies the weights many times. It is faster if glibc keeps what it frees.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def run(
    model: onnx.ModelProto,
    inputs: Tensors,
    *,
    api: Api = "session",
    unchecked: bool = False,
    where: Environment | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Outcome:
    """Convert and run a model. `unchecked` reads each output's host pointer even if it is null."""
    where = where or environment("mnn")
    where = replace(where, variables={**_KEEP_HEAP, **where.variables})
    return run_model("run_mnn", where, model, inputs, timeout, api=api, unchecked=unchecked)
