"""Buffers made by the real runtimes' own packing and quantising code."""

import ctypes
import re

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edgekit.runtimes import reference


def by_ncnn(tensor, elempack=1, cast=None):
    """The memory of a Mat, with the padding that aligns its channels."""
    import ncnn

    mat = ncnn.Mat(np.ascontiguousarray(tensor[0])).clone()
    for step, *arguments in [("convert_packing", elempack)] + [(f"cast_float32_to_{cast}",)] * bool(
        cast
    ):
        source, mat = mat, ncnn.Mat()
        getattr(ncnn, step)(source, mat, *arguments, ncnn.Option())
    address = int(re.search(r"data=(?:0x)*([0-9a-fA-F]+)", repr(mat))[1], 16)
    return ctypes.string_at(address, mat.total() * mat.elemsize)


def by_mnn(tensor):
    """NC4HW4, as `getData` shows it."""
    from MNN import expr

    tensor = np.ascontiguousarray(tensor)
    packed = expr.convert(expr.const(tensor, tensor.shape, expr.NCHW), expr.NC4HW4)
    return np.array(packed.read_as_tuple(), np.float32).tobytes()


def by_onnxruntime(tensor, signed=True, symmetric=False):
    """Codes, their dequantised values, and the scale and zero point that the quantiser chose."""
    from onnxruntime.quantization.quant_utils import quantize_data

    kind = TensorProto.INT8 if signed else TensorProto.UINT8
    zero, scale, _ = quantize_data(tensor, kind, symmetric)[-3:]
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["real"]),
    ]
    figures = [
        numpy_helper.from_array(np.asarray(v), n) for n, v in (("scale", scale), ("zero", zero))
    ]
    ends = [
        helper.make_tensor_value_info(n, t, None)
        for n, t in (("x", 1), ("codes", kind), ("real", 1))
    ]
    graph = helper.make_graph(nodes, "qdq", ends[:1], ends[1:], figures)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    outputs = reference.run(model, {"x": tensor})
    return outputs["codes"], outputs["real"], float(scale), int(zero)
