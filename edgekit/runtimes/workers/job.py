"""A worker's end of the exchange with `child.py`.

Workers may run in the user's own Python, so they import only NumPy, the runtime and this file.
"""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

_numbers = itertools.count()


def receive() -> tuple[dict[str, Any], dict[str, Any]]:
    """The input tensors and the options."""
    job = json.loads(Path("job.json").read_text())
    inputs = {name: np.load(f"input{index}.npy") for index, name in enumerate(job["inputs"])}
    return inputs, job["options"]


def tell(**facts: Any) -> None:
    """Record facts now, so that they outlive a crash."""
    _append({"facts": facts})


def deliver(name: str, tensor: Any) -> None:
    file = f"output{next(_numbers)}.npy"
    np.save(file, tensor)
    _append({"output": name, "file": file})


def _append(record: dict[str, Any]) -> None:
    with Path("results.jsonl").open("a") as results:
        results.write(json.dumps(record) + "\n")
