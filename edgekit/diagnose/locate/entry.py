"""The `locate` function: from the user's arguments to a report."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.diagnose.locate import board, repro
from edgekit.diagnose.locate.baseline import Arrays, Baseline, NoReference, baseline, run_all
from edgekit.diagnose.locate.decode import Decoder
from edgekit.diagnose.locate.faults import Fault
from edgekit.diagnose.locate.graph import Graph, Piece
from edgekit.diagnose.locate.marking import inner_tensors, marked_tensors
from edgekit.diagnose.locate.result import Inquiry, Location, report
from edgekit.diagnose.locate.search import Search
from edgekit.diagnose.locate.trials import Bench, bisect, meanwhile
from edgekit.evidence.models import model_inputs, open_model
from edgekit.evidence.sources import named
from edgekit.report import InputError, brief
from edgekit.runtimes import ncnn, reference, targets
from edgekit.runtimes.child import DEFAULT_TIMEOUT
from edgekit.runtimes.environments import DISTRIBUTIONS, Environment, environment

_RKNN_TIMEOUT = 600.0


@dataclass(frozen=True)
class _Task:
    graph: Graph
    file: Path | None
    given: dict[str, Any]
    desktop: Environment
    seconds: float


def locate(
    model: Any,
    runtime: str | None = None,
    dumps: Any = None,
    inputs: Any = None,
    python: Any = None,
    save_repro: Any = None,
    timeout: float | str | None = None,
) -> Location:
    """Name each node of an ONNX model that goes wrong on a `runtime`, or in a folder of `dumps`.

    `python` is the interpreter of an environment that has the runtime. `save_repro` is a folder
    for the smallest failing model. `timeout` is in seconds, for each run of the model.
    """
    if (runtime is None) == (dumps is None):
        raise InputError("give either a runtime (--runtime) or a folder of dumps (--dumps)")
    if python is not None and runtime is None:
        raise InputError("--python goes with --runtime")
    folder = None if save_repro is None else repro.free_folder(save_repro)
    where = None if runtime is None else environment(runtime, python)
    seconds = _seconds(timeout, where)
    with ExitStack() as stack, np.errstate(all="ignore"):
        where = where and stack.enter_context(targets.standing_by(where, again=True))
        desktop = stack.enter_context(targets.standing_by(reference.HERE, again=False))
        proto, file = open_model(model)
        graph = Graph(proto)
        task = _Task(graph, file, named(inputs, list(graph.inputs)), desktop, seconds)
        try:
            inquiry = _on_runtime(task, where) if where else _on_dumps(task, dumps)
        except NoReference as missing:
            inquiry = _without_reference(graph, missing.inputs, missing.failure, seconds)
        inquiry.faults.sort(key=lambda fault: (fault.failure is None, fault.node))
        found = _reported(inquiry, folder, where)
    sources = {"model": model, "runtime": runtime, "dumps": dumps, "inputs": inputs}
    found.sources = {name: value for name, value in sources.items() if value is not None}
    return found


def _reported(inquiry: Inquiry, folder: Path | None, where: Environment | None) -> Location:
    if folder is None:
        return report(inquiry)
    with meanwhile(partial(repro.save, folder, inquiry, where), "Trying repro.py") as saved:
        found = report(inquiry)
        found.notes.append(saved())
    return found


def _seconds(timeout: float | str | None, where: Environment | None) -> float:
    if timeout is None:
        return _RKNN_TIMEOUT if where and where.runtime == "rknn" else DEFAULT_TIMEOUT
    try:
        seconds = float(timeout)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise InputError(f"the timeout is a positive number of seconds, not {timeout!r}")
    return seconds


def _on_runtime(task: _Task, where: Environment) -> Inquiry:
    graph, given, seconds = task.graph, task.given, task.seconds
    inputs = model_inputs(graph.model, given)
    if where.runtime == "ncnn":
        ncnn.pnnx_program()  # Installed here, where its progress can be shown.
    inner = graph.made(graph.used)
    run = partial(targets.run, where, graph.model, inputs, seconds, file=task.file, inner=inner)
    with ExitStack() as stack:
        unmodified = stack.enter_context(meanwhile(run, "Running the model"))
        bench = Bench(baseline(graph, inputs, seconds, task.desktop), where, seconds)
        marked = None
        if not targets.shows_inner(where):
            # Started early to save time, but of no use unless the unmodified model runs.
            run_marked = partial(marked_tensors, bench, graph.used, graph.outputs)
            marked = stack.enter_context(meanwhile(run_marked, "Reading its tensors"))
        outcome = unmodified()
        plain = bench.trial(Piece(graph.used, graph.outputs, graph.model, inputs), outcome)
        shown = None if plain.failure else marked() if marked else inner_tensors(bench, plain)
    bench.unmodified = plain
    target = f"{DISTRIBUTIONS[where.runtime]} {where.version or outcome.facts['version']}"
    inquiry = Search(bench, target).run(plain, shown)
    if made := [f"{name} {tensor.shape}" for name, tensor in inputs.items() if name not in given]:
        inquiry.notes.append(f"These inputs were made up; real ones may show more: {brief(made)}.")
    return inquiry


def _on_dumps(task: _Task, source: Any) -> Inquiry:
    graph, given = task.graph, task.given
    dumps = board.dumps_for(graph, source)
    if graph.inputs.keys() - given.keys():
        given = board.dumped_inputs(graph, dumps) | given
    run = partial(baseline, graph, model_inputs(graph.model, given), task.seconds, task.desktop)
    decoder = Decoder(dumps)
    with meanwhile(run, "Running the reference") as right:
        decoder.read_ahead()
        return board.inspect(right(), decoder, graph.inputs.keys() - given.keys())


def _without_reference(
    graph: Graph, inputs: Arrays, failure: targets.Failure, seconds: float
) -> Inquiry:
    """Nothing can be compared. If onnxruntime crashed or hung, say at which node."""
    inquiry = Inquiry(Baseline(graph, inputs, 0.0, seconds), "onnxruntime, the reference")
    if failure.kind == "unsupported-op":
        inquiry.doubts.append(f"onnxruntime, the reference, cannot run this: {failure.message}")
        return inquiry

    def start_fails(count: int) -> bool:
        outcome = run_all(graph, graph.used[:count], inputs, seconds)
        return failure.is_like(targets.failure(outcome, ()))

    node = graph.used[bisect(len(graph.used), start_fails)]
    inquiry.faults.append(Fault(node, [node], certainty="proven", failure=failure))
    inquiry.notes.append("Without a reference, the target was not checked.")
    return inquiry
