"""Run model.onnx with onnxruntime and deliver each output that NumPy can hold."""

from __future__ import annotations

import math
import re
import time
from typing import Any

import job
import onnxruntime as ort

MOST_VALUES = 1_000_000_000
NUMBERS = re.compile(r"tensor\((float|float16|double|bool|u?int(8|16|32|64))\)")


def refuse_huge(outputs: list[Any]) -> None:
    sizes = ([size for size in value.shape or () if isinstance(size, int)] for value in outputs)
    count = sum(map(math.prod, sizes))
    if count > MOST_VALUES:
        job.tell(too_large=True)
        raise SystemExit(f"the tensors hold {count:,} values, over the limit of {MOST_VALUES:,}")


def main() -> None:
    inputs, options = job.receive()
    ort.disable_telemetry_events()
    job.tell(version=ort.__version__, stage="load")
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if options.get("as_written"):
        settings.enable_cpu_mem_arena = False  # Every tensor is kept, so none could be reused.
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = ort.InferenceSession("model.onnx", settings, providers=["CPUExecutionProvider"])
        refuse_huge(session.get_outputs())
        job.tell(stage="run")
        names = [value.name for value in session.get_outputs() if NUMBERS.fullmatch(value.type)]
        start = time.monotonic()
        results = session.run(names, inputs) if names else []
    except Exception as error:  # onnxruntime's exceptions have no base class of their own.
        raise SystemExit(str(error)) from None
    job.tell(run_seconds=time.monotonic() - start)
    for index, name in enumerate(names):
        job.deliver(name, results[index])
    job.tell(stage="done")
    job.leave()


if __name__ == "__main__":
    main()
