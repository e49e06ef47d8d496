"""ncnn, in a child process."""

from collections.abc import Sequence

from edgekit.runtimes.child import DEFAULT_TIMEOUT, Outcome, Tensors, run_worker
from edgekit.runtimes.environments import Environment, environment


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
