"""ncnn and its converter pnnx, in a child process."""

import os
from collections.abc import Sequence
from pathlib import Path

from edgekit.runtimes.child import Outcome, Tensors, run_worker
from edgekit.runtimes.environments import Environment, cached, environment
from edgekit.runtimes.launch import DEFAULT_TIMEOUT

PNNX_VERSION = "20261020"


def run_param(
    param: str,
    inputs: Tensors,
    outputs: Sequence[str],
    *,
    weights: bytes = b"",
    where: Environment | None = None,
    heap_fill: int = 0,
    threads: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Outcome:
    """Run a .param text. With `heap_fill`, glibc fills new memory with that byte's complement."""
    return run_worker(
        "run_ncnn",
        where or environment("ncnn"),
        inputs=inputs,
        files={"model.param": param.encode(), "model.bin": weights},
        options={"outputs": list(outputs), "threads": threads},
        timeout=timeout,
        variables={"MALLOC_PERTURB_": str(heap_fill)},
    )


def pnnx_program() -> Path:
    """The converter itself. Its Python package asks for torch, but the program needs none."""
    return cached("pnnx", PNNX_VERSION) / "pnnx" / ("pnnx.exe" if os.name == "nt" else "pnnx")


def pnnx_command(inputs: Tensors) -> list[str]:
    shapes = []
    for tensor in inputs.values():
        kind = "bool" if tensor.dtype.kind == "b" else f"{tensor.dtype.kind}{tensor.itemsize * 8}"
        shapes.append(f"[{','.join(map(str, tensor.shape))}]{kind}")
    files = ["model.onnx", "ncnnparam=model.param", "ncnnbin=model.bin"]
    sizes = ["inputshape=" + ",".join(shapes)] if shapes else []
    return [str(pnnx_program()), *files, "fp16=0", *sizes]
