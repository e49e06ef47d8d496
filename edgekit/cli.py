"""The `edgekit` command. A tool is imported only when it is asked for."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import edgekit
from edgekit.report import InputError, Report, printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    """Each command's arguments carry the names of its Python function's parameters."""
    parser = _Parser(prog="edgekit", description=edgekit.__doc__)
    commands = parser.add_subparsers(dest="tool", required=True, metavar="COMMAND")
    commands.add_parser("lab", help="open the notebooks: edgekit lab [FOLDER] [JupyterLab flags]")

    def tool(name: str, question: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=question, description=question)
        command.add_argument("--json", action="store_true", help="print the report as JSON")
        command.add_argument("--html", metavar="FILE", help="also save the report as one page")
        command.add_argument("--overwrite", action="store_true", help="replace an existing file")
        return command

    def raw_file(command: argparse.ArgumentParser) -> None:
        command.add_argument("--shape", help="of a raw file, as in 1,3,224,224")
        command.add_argument("--dtype", help="of a raw file, as in int8")

    def named(command: argparse.ArgumentParser, flag: str, into: str, **more: Any) -> None:
        command.add_argument(flag, dest=into, action="append", metavar="[NAME=]FILE", **more)

    def runtime(command: argparse.ArgumentParser) -> None:
        command.add_argument("--runtime", metavar="SPEC", help="onnxruntime, ncnn, mnn or rknn")
        named(command, "--input", "inputs", help="an input tensor; may be repeated")

    explain = tool("explain", "why do these tensors differ?")
    explain.add_argument("expected", nargs="?")
    explain.add_argument("observed")
    raw_file(explain)

    audit = tool("audit", "what is wrong with this run of frames?")
    audit.add_argument("observed")
    audit.add_argument("--expected", metavar="FILE")
    audit.add_argument("--inputs", metavar="FILE")
    raw_file(audit)

    replay = tool("replay", "which mistake in the application gives this output?")
    replay.add_argument("model")
    named(replay, "--input", "inputs", required=True, help="a correct input tensor")
    named(replay, "--observed", "observed", required=True, help="an output of the device")

    locate = tool("locate", "which node goes wrong?")
    locate.add_argument("model")
    runtime(locate)
    locate.add_argument("--python", metavar="PATH", help="run the runtime in this Python")
    locate.add_argument("--dumps", metavar="FOLDER", help="per-layer files from a board")
    locate.add_argument("--save-repro", metavar="FOLDER", help="write the smallest failing model")

    check = tool("check", "what will go wrong with this ONNX model, ncnn param or TIDL config?")
    check.add_argument("file")
    runtime(check)

    tool("triage", "what does this crash or converter log mean?").add_argument("log")

    encode = tool("encode", "write the raw file that the device expects")
    encode.add_argument("tensor", metavar="source")
    encode.add_argument("out")
    return parser


def _diagnose(words: Sequence[str]) -> int:
    arguments = vars(_parser().parse_args(words))
    tool, as_json, page = (arguments.pop(key) for key in ("tool", "json", "html"))
    overwrite = arguments["overwrite"] if tool == "encode" else arguments.pop("overwrite")
    report: Report = getattr(edgekit, tool)(**arguments)
    print(json.dumps(report.to_dict(), indent=1) if as_json else report)
    if page:
        report.save_html(page, overwrite=overwrite)
    return 0 if report.verdict == "clean" else 1


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    try:
        if words and words[0] == "lab":
            from edgekit.lab import launch

            return launch(words[1:])
        return _diagnose(words)
    except InputError as error:
        print("edgekit:", printable(" ".join(str(error).splitlines())), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
