"""Load model.param and model.bin into ncnn and extract the named blobs."""

from __future__ import annotations

from typing import Any

import job
import ncnn
import numpy as np


def loaded_net(threads: int | None = None) -> Any:
    net = ncnn.Net()
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = net.opt.use_vulkan_compute = net.opt.lightmode = False
    if threads:
        net.opt.num_threads = threads
    job.tell(version=ncnn.__version__, stage="load")
    if net.load_param("model.param") or net.load_model("model.bin"):
        raise SystemExit("ncnn could not load the model")
    job.tell(stage="run", output_names=list(net.output_names()))
    return net


def main() -> None:
    inputs, options = job.receive()
    net = loaded_net(options["threads"])
    extractor = net.create_extractor()
    for name, tensor in inputs.items():
        # A Mat borrows the array's memory and assumes it contiguous, hence both copies.
        contiguous = np.ascontiguousarray(tensor, np.float32)
        if extractor.input(name, ncnn.Mat(contiguous).clone()):
            raise SystemExit(f"ncnn has no input named {name}")
    for name in options["outputs"]:
        failed, mat = extractor.extract(name)
        if not failed and not mat.empty():  # Converting an empty Mat kills the process.
            job.deliver(name, np.array(mat))
    job.tell(stage="done")


if __name__ == "__main__":
    main()
