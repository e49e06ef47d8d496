"""Real tensors to damage: photographs, and activations of networks that are looking at them."""

import numpy as np
import onnx

from edgekit.runtimes import reference
from tests.benchmarks import real_models


def activations(path, feeds, operators, count, first=0):
    """`count` tensors from the length of a network, and its output."""
    model = onnx.load(path)
    names = [node.output[0] for node in model.graph.node if node.op_type in operators]
    chosen = names[first :: max(len(names) // count, 1)]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in chosen)
    return reference.run(model, feeds)


def tensors(crop=0):
    """Name -> (tensor, channel axis or None). Each `crop` gives other pictures and layers."""
    image = real_models.photograph(crop=crop)
    unit = real_models.photograph(150 + 7 * crop, 202, 0, 1, crop)
    pixels = np.ascontiguousarray(unit[0].transpose(1, 2, 0) * 255).round()
    found = {
        "normalised photograph": (image, 1),
        "photograph in 0..1": (unit, 1),
        "HWC pixels": (pixels, 2),
        "CHW photograph": (unit[0], 0),
        "low-contrast photograph": (0.5 + 0.04 * unit, 1),
    }
    text = real_models.photograph(48, 320, 0.5, 0.5, crop)
    networks = {
        "ResNet-18": (real_models.resnet(18), {"input": image}, ("Relu", "Conv"), 8),
        "ResNet-50": (real_models.resnet(50), {"input": image}, ("Relu",), 5),
        "PP-OCR": (real_models.ocr("rec"), {"x": text}, ("Conv", "MatMul", "Softmax"), 9),
    }
    for network, arguments in networks.items():
        for name, values in activations(*arguments, first=crop).items():
            if values.size > 500 and (values.ndim < 4 or min(values.shape[2:]) > 1):
                found[f"{network} {name}"] = (values, 1 if values.ndim == 4 else None)
    return found
