"""Run one of the scripts in `workers/` in a child process and collect what it left."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from edgekit.report import InputError
from edgekit.runtimes.environments import Environment
from edgekit.runtimes.process import Ending, scratch, supervised
from edgekit.runtimes.workers import job

if TYPE_CHECKING:
    import onnx

Tensors = Mapping[str, NDArray[Any]]
Content = bytes | Iterator[bytes]

DEFAULT_TIMEOUT = 60.0
_WORKERS = Path(__file__).with_name("workers")


@dataclass(frozen=True)
class Outcome(Ending):
    """An ending, with whatever the worker had handed over by then."""

    outputs: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    facts: dict[str, Any] = field(default_factory=dict)


def run_worker(
    worker: str,
    environment: Environment,
    *,
    inputs: Tensors,
    files: Mapping[str, Content],
    options: Mapping[str, Any],
    timeout: float = DEFAULT_TIMEOUT,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Give `files` and `inputs` to a worker."""
    # Unbuffered, or a crash would take the runtime's last words with it.
    command = [environment.python, "-u", "-B", str(_WORKERS / f"{worker}.py")]
    # The workers do no linear algebra in NumPy, and starting its threads takes time.
    variables = {"OPENBLAS_NUM_THREADS": "1", **environment.variables, **(variables or {})}
    with scratch() as folder:
        _hand_over(folder, inputs, files, options)
        with supervised(command, folder, timeout, variables) as ending:
            outputs, facts = _results(folder)
            return Outcome(ending.status, ending.log, ending.seconds, outputs, facts)


def run_model(
    worker: str,
    environment: Environment,
    model: "onnx.ModelProto",
    inputs: Tensors,
    timeout: float,
    **options: Any,
) -> Outcome:
    """Give a worker model.onnx and the names of its outputs."""
    return run_worker(
        worker,
        environment,
        inputs=inputs,
        files={"model.onnx": _serialised(model)},
        options={"outputs": [output.name for output in model.graph.output], **options},
        timeout=timeout,
    )


def _serialised(model: "onnx.ModelProto") -> Iterator[bytes]:
    """One weight at a time, to spare three copies of them all. A reader merges the parts."""

    def without(name: str, message: Any) -> dict[str, Any]:
        return {part.name: value for part, value in message.ListFields() if part.name != name}

    make: Any = type(model)
    graph = without("initializer", model.graph)
    yield make(**without("graph", model), graph=graph).SerializeToString()
    for tensor in model.graph.initializer:
        yield make(graph={"initializer": [tensor]}).SerializeToString()


def _hand_over(
    folder: Path, inputs: Tensors, files: Mapping[str, Content], options: Mapping[str, Any]
) -> None:
    try:
        for name, content in files.items():
            with (folder / name).open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
        with (folder / "inputs.bin").open("wb") as file:
            entries = {name: job.store(file, tensor) for name, tensor in inputs.items()}
        (folder / "job.json").write_text(json.dumps({"inputs": entries, "options": options}))
        (folder / "results.jsonl").touch()
    except OSError as error:
        raise InputError(f"cannot write to {folder.parent}: {error.strerror or error}") from None


def _results(folder: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    entries, facts = {}, {}
    # A line without its newline was cut short by the crash.
    for line in (folder / "results.jsonl").read_text().split("\n")[:-1]:
        record = json.loads(line)
        entries.update(record.get("outputs", {}))
        facts.update(record.get("facts", {}))
    return job.stored(folder / "outputs.bin", entries), facts
