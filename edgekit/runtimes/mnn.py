"""MNN's converter and runtime, in a child process."""

from typing import Literal

import onnx

from edgekit.runtimes.child import DEFAULT_TIMEOUT, Outcome, Tensors, run_model
from edgekit.runtimes.environments import Environment, environment

Api = Literal["session", "module"]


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
    return run_model("run_mnn", where, model, inputs, timeout, api=api, unchecked=unchecked)
