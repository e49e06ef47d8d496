"""Put the onnx package's operator test cases through `locate`, and save the support table.

Usage: python -m tests.benchmarks.operators [--every N] [--as-written] [RUNTIME ...]
With either option, or a runtime left out, the outcomes are only printed.
"""

import argparse
import json
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import edgekit
from edgekit import progress
from edgekit.runtimes import environments, support

RUNTIMES = ("onnxruntime", "mnn", "ncnn")
TABLE = Path(support.__file__).with_name("support.json")
DOCS = Path(__file__).parents[2] / "docs" / "runtimes.md"
MARK = "<!-- Generated below this line. -->\n"
# The newest that pnnx reads. Later cases are tried at these, to test the operator itself.
NEWEST_OPSET, NEWEST_IR = 26, 13


def cases(as_written):
    """Each case as a name, an operator, a model and its inputs.

    Converters expect weights, shapes and axes to be constants, so all inputs but the first are
    stored in the model. The cases that spell a function out in other operators are left out.
    """
    import numpy as np
    from onnx import numpy_helper
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    for case in sorted(found, key=lambda case: case.name):
        graph, values = case.model.graph, case.data_sets[0][0]
        if not as_written and "_expanded" in case.name:
            continue
        if not as_written:
            case.model.ir_version = min(case.model.ir_version, NEWEST_IR)
            for opset in case.model.opset_import:
                opset.version = min(opset.version, NEWEST_OPSET)
        inputs = dict(zip([value.name for value in graph.input], values, strict=True))
        for value in [] if as_written else list(graph.input)[1:]:
            if isinstance(inputs[value.name], np.ndarray | np.generic):
                case.model.ir_version = max(case.model.ir_version, 4)
                stored = np.asarray(inputs.pop(value.name))
                graph.initializer.append(numpy_helper.from_array(stored, value.name))
                graph.input.remove(value)
        yield case.name, graph.node[-1].op_type, case.model, inputs


def outcome(model, inputs, runtime):
    try:
        report = edgekit.locate(model, runtime, inputs=inputs, timeout=10)
    except edgekit.InputError as error:
        return None, str(error)
    if "the reference" in report.summary:
        return None, report.summary
    return report.findings[0].kind if report.findings else report.verdict, report.summary


def sweep(runtime, chosen):
    operators = defaultdict(Counter)
    for name, op_type, model, inputs in chosen:
        kind, summary = outcome(model, inputs, runtime)
        if kind != "clean":
            print(runtime, name, kind or "not run", summary[:200], sep="\t", flush=True)
        if kind:
            operators[op_type][kind] += 1
    print(runtime, len(chosen), "cases:", dict(sum(operators.values(), Counter())), flush=True)
    return {"version": environments.installed_version(runtime), "operators": operators}


def markdown(runtimes):
    lines = []
    for runtime, entry in sorted(runtimes.items()):
        operators = sorted(entry["operators"].items())
        total = sum(map(Counter, entry["operators"].values()), Counter())
        counts = ", ".join(
            f"{count:,} {kind}" for kind, count in sorted(total.items(), key=lambda n: (-n[1], n))
        )
        lines += ["", f"### {environments.DISTRIBUTIONS[runtime]} {entry['version']}", ""]
        lines.append(f"{total.total():,} cases of {len(operators)} operators: {counts}.")
        if set(total) != {"clean"}:
            lines += ["", "| Outcome | Operators (cases with it / all cases) |", "|---|---|"]
            always = [op for op, kinds in operators if set(kinds) == {"clean"}]
            lines.append(f"| always clean | {', '.join(always)} |")
        for kind in sorted(set(total) - {"clean"}):
            hit = (f"{op} {n[kind]}/{sum(n.values())}" for op, n in operators if kind in n)
            lines.append(f"| {kind} | {', '.join(hit)} |")
    return "\n".join(lines) + "\n"


def save(runtimes):
    # One operator a line keeps the file short and its differences readable.
    text = json.dumps(runtimes, sort_keys=True).replace("}, ", "},\n")
    TABLE.write_text(text + "\n")
    DOCS.write_text(DOCS.read_text().partition(MARK)[0] + MARK + markdown(runtimes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", default=RUNTIMES)
    parser.add_argument("--every", type=int, default=1, help="run every Nth case")
    parser.add_argument("--as-written", action="store_true", help="all cases, with all inputs fed")
    arguments = parser.parse_args()
    chosen = list(cases(arguments.as_written))[:: arguments.every]
    with progress.listening(lambda _: None):
        runtimes = {runtime: sweep(runtime, chosen) for runtime in arguments.runtimes}
    if arguments.every == 1 and not arguments.as_written and set(runtimes) == set(RUNTIMES):
        save(runtimes)


if __name__ == "__main__":
    main()
