"""Convert model.onnx with pnnx and run the result in ncnn, as pnnx's own script would."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import Any

import job
import ncnn
import numpy as np
from run_ncnn import loaded_net  # type: ignore[import-not-found]

NO_BATCH = 233  # ncnn's own marker.
HAS_BATCHES = "batch_index" in (ncnn.Mat.numpy.__doc__ or "")


def convert(command: list[str]) -> dict[str, int]:
    """Each input's and output's batch axis, which pnnx states only in the script it writes."""
    job.tell(version=ncnn.__version__, stage="convert")
    status = subprocess.run(command, check=False).returncode
    if status < 0:
        os.kill(os.getpid(), -status)  # The converter's crash is this run's.
    if status or not Path("model_ncnn.py").exists():
        raise SystemExit(status or "pnnx wrote no model")
    script = Path("model_ncnn.py").read_text(errors="replace")
    axes = re.findall(r"\b((?:in|out)\d+)\.numpy\b.*?batch_index=(\d+)", script)
    return {name: int(axis) for name, axis in axes}


def mat(tensor: Any, axis: int) -> Any:
    is_index = tensor.dtype.kind == "i" and tensor.itemsize > 1  # All else is float in ncnn.
    array = np.ascontiguousarray(tensor, np.int32 if is_index else np.float32)
    return (ncnn.Mat(array, batch_index=axis) if HAS_BATCHES else ncnn.Mat(array)).clone()


def extracted(net: Any, inputs: dict[str, Any], axes: dict[str, int]) -> dict[str, Any]:
    extractor = net.create_extractor()
    for name in set(inputs) & set(net.input_names()):
        extractor.input(name, mat(inputs[name], axes[name]))
    blobs = {blob.name for blob in net.blobs()}
    outputs = {}
    for name in (name for name in axes if name.startswith("out") and name in blobs):
        failed, result = extractor.extract(name)
        if not failed and not result.empty():  # Converting an empty Mat kills the process.
            outputs[name] = np.array(
                result.numpy(batch_index=axes[name]) if HAS_BATCHES else result
            )
    return outputs


def sample_by_sample(net: Any, inputs: dict[str, Any], axes: dict[str, int]) -> dict[str, Any]:
    """An older ncnn has no batch axis at all."""
    batched = [name for name in inputs if axes.get(name, NO_BATCH) != NO_BATCH]
    runs = []
    for index in range(max((inputs[name].shape[axes[name]] for name in batched), default=1)):
        samples = {name: inputs[name].take(index, axes[name], mode="clip") for name in batched}
        runs.append(extracted(net, {**inputs, **samples}, axes))
    return {
        name: first if axes[name] == NO_BATCH else np.stack([run[name] for run in runs], axes[name])
        for name, first in runs[0].items()
    }


def main() -> None:
    inputs, options = job.receive()
    axes = convert(options["command"])
    net = loaded_net()
    if any(name.startswith("in") and name not in axes for name in net.input_names()):
        raise ValueError("pnnx lists no input after one that reaches an output unchanged")
    numbered = {f"in{index}": tensor for index, tensor in enumerate(inputs.values())}
    outputs = (extracted if HAS_BATCHES else sample_by_sample)(net, numbered, axes)
    for index, name in enumerate(options["outputs"]):
        if f"out{index}" in outputs:
            job.deliver(name, outputs[f"out{index}"])
    job.tell(stage="done")


if __name__ == "__main__":
    main()
