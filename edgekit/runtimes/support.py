"""How each runtime fared on the ONNX project's operator test cases."""

import json
from functools import cache
from importlib import resources

Outcomes = dict[str, int]
"""Cases by outcome: clean, wrong-node, unsupported-op, null-output, crash, hang or unexplained."""


@cache
def table(runtime: str) -> tuple[str, dict[str, Outcomes]]:
    """The version that was run, and the outcomes by operator. Both are empty for rknn."""
    runtimes = json.loads((resources.files(__package__) / "support.json").read_text())
    entry = runtimes.get(runtime, {"version": "", "operators": {}})
    return entry["version"], entry["operators"]
