"""Build model.onnx with rknn-toolkit2, unquantised (fp16), and run it in the simulator."""

from __future__ import annotations

from importlib import metadata

import job
from rknn.api import RKNN


def main() -> None:
    inputs, options = job.receive()
    job.tell(version=metadata.version("rknn-toolkit2"), stage="convert")
    rknn = RKNN()
    shapes = [list(tensor.shape) for tensor in inputs.values()]
    try:
        if (
            rknn.config(target_platform="rk3588")
            or rknn.load_onnx("model.onnx", inputs=list(inputs), input_size_list=shapes)
            or rknn.build(do_quantization=False)
            or rknn.init_runtime()
        ):
            raise SystemExit("rknn-toolkit2 could not build the model")
        job.tell(stage="run")
        results = rknn.inference(list(inputs.values()), data_format=["nchw"] * len(inputs))
    except Exception as error:  # The toolkit reports a refusal as any kind of exception.
        raise SystemExit(str(error)) from None
    # Outputs come without names, so they can be told apart only if none was dropped.
    if len(results or ()) == len(options["outputs"]):
        for index, name in enumerate(options["outputs"]):
            job.deliver(name, results[index])
    job.tell(stage="done")


if __name__ == "__main__":
    main()
