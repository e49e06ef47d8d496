"""Run one of the scripts in `workers/` in a child process and collect what it left."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edgekit.report import InputError
from edgekit.runtimes.environments import Environment
from edgekit.runtimes.process import Ending, scratch, supervised

if TYPE_CHECKING:
    import onnx

Tensors = Mapping[str, NDArray[Any]]

DEFAULT_TIMEOUT = 60.0
_WORKERS = Path(__file__).with_name("workers")


@dataclass(frozen=True)
class Outcome(Ending):
    """An ending, with whatever the worker had handed over by then."""

    outputs: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict, repr=False)


def run_worker(
    worker: str,
    environment: Environment,
    *,
    inputs: Tensors,
    files: Mapping[str, bytes],
    options: Mapping[str, Any],
    collect: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Give `files` and `inputs` to a worker; `collect` names the files to bring back."""
    # Unbuffered, or a crash would take the runtime's last words with it.
    command = [environment.python, "-u", "-B", str(_WORKERS / f"{worker}.py")]
    # The workers do no linear algebra in NumPy, and starting its threads takes time.
    variables = {"OPENBLAS_NUM_THREADS": "1", **environment.variables, **(variables or {})}
    with scratch() as folder:
        _hand_over(folder, inputs, files, options)
        with supervised(command, folder, timeout, variables) as ending:
            outputs, facts = _results(folder)
            made = {name: folder / name for name in collect}
            kept = {name: path.read_bytes() for name, path in made.items() if path.exists()}
            return Outcome(ending.status, ending.log, ending.seconds, outputs, facts, kept)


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
        files={"model.onnx": model.SerializeToString()},
        options={"outputs": [output.name for output in model.graph.output], **options},
        timeout=timeout,
    )


def _hand_over(
    folder: Path, inputs: Tensors, files: Mapping[str, bytes], options: Mapping[str, Any]
) -> None:
    try:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for index, tensor in enumerate(inputs.values()):
            np.save(folder / f"input{index}.npy", tensor, allow_pickle=False)
        (folder / "job.json").write_text(json.dumps({"inputs": list(inputs), "options": options}))
        (folder / "results.jsonl").touch()
    except OSError as error:
        raise InputError(f"cannot write to {folder.parent}: {error.strerror or error}") from None


def _results(folder: Path) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    outputs, facts = {}, {}
    # A line without its newline was cut short by the crash.
    for line in (folder / "results.jsonl").read_text().split("\n")[:-1]:
        record = json.loads(line)
        if "output" in record:
            outputs[record["output"]] = np.load(folder / record["file"], allow_pickle=False)
        else:
            facts.update(record["facts"])
    return outputs, facts
