"""A small network, and the known faults of MNN and ncnn to bury in it or in a real one."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def parsed(text, opset=13, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = node.name or f"node_{node.output[0]}"
    return model


def kernel(outputs, inputs, side=3, seed=0):
    weights = np.random.default_rng(seed).standard_normal((outputs, inputs, side, side))
    return (weights * np.sqrt(2 / (inputs * side * side))).astype(np.float32)


def small_network(opset=13):
    """Four convolutions and a residual. `r1` and `r2` are (1, 8, 24, 24)."""
    conv = "Conv<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[1, 1]>"
    text = f"""small (float[1, 3, 24, 24] x) => (float[1, 6, 12, 12] y) {{
        c1 = {conv}(x, w1, b)
        r1 = Relu(c1)
        c2 = {conv}(r1, w2, b)
        r2 = Relu(c2)
        c3 = {conv}(r2, w3, b)
        sum = Add(c3, r1)
        r3 = Relu(sum)
        pool = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r3)
        y = {conv}(pool, w4)
    }}"""
    sizes = {"w1": (8, 3), "w2": (8, 8), "w3": (8, 8), "w4": (6, 8)}
    weights = {name: kernel(*size, seed=n) for n, (name, size) in enumerate(sizes.items())}
    return parsed(text, opset, b=np.linspace(-0.3, 0.4, 8, dtype=np.float32), **weights)


def _ints(*values):
    return np.array(values, np.int64)


def _floats(*values):
    return np.array(values, np.float32)


def _branch(op_type, *inputs):
    output = helper.make_tensor_value_info(f"by_{op_type}", onnx.TensorProto.FLOAT, None)
    return helper.make_graph(
        [helper.make_node(op_type, inputs, [output.name])], op_type, [], [output]
    )


def _swirl(side):
    rows, columns = np.meshgrid(*[np.linspace(-0.9, 0.9, side)] * 2, indexing="ij")
    return np.stack([columns + 0.05 * rows, rows - 0.05 * columns], -1)[None].astype(np.float32)


def _loop_body():
    text = """body (int64 n, bool go, float[] old) => (bool more, float[] new) {
        more = Identity(go)  new = Sin(old) }"""
    return onnx.parser.parse_graph(text)


def known_faults(channels, side):
    """By name: runtime, kind, opset, and steps from `t` to a tensor that can be pooled.

    A step is (op_type, inputs, attributes); "." is the step before. `bad` marks the culprit.
    """
    doubled = _floats(1, 1, 2, 2)
    strided = {"auto_pad": "SAME_LOWER", "strides": [2, 2], "kernel_shape": [3, 3]}
    dilated = {"kernel_shape": [2, 2], "dilations": [2, 2]}
    branches = {"then_branch": _branch("Abs", "t"), "else_branch": _branch("Neg", "t")}
    whole = [("Mul", ["t", _floats(100)], {}), ("Cast", ["."], {"to": 7})]
    back = [("Cast", ["."], {"to": 1})]
    bad = {"bad": True}
    return {
        "linear Resize-10": ("mnn", "wrong-node", 10, [
            ("Resize", ["t", doubled], {"mode": "linear", **bad})]),
        "Pad-10 value": ("mnn", "wrong-node", 10, [
            ("Pad", ["t"], {"pads": [0, 0, 1, 1] * 2, "value": 1.5, **bad})]),
        "Conv SAME_LOWER": ("mnn", "wrong-node", 13, [
            ("Conv", ["t", kernel(channels, channels)], strided | bad)]),
        "negative Pad": ("mnn", "wrong-node", 13, [
            ("Pad", ["t", _ints(0, 0, -1, -1, 0, 0, 1, 1)], bad)]),
        "int64 overflow": ("mnn", "wrong-node", 13, [
            *whole, ("Mul", [".", _ints(2**28)], bad), ("Div", [".", _ints(2**28)], {}), *back]),
        "cubic Resize": ("mnn", "wrong-node", 13, [
            ("Resize", ["t", "", doubled], {"mode": "cubic", **bad})]),
        "dilated MaxPool": ("mnn", "crash", 13, [("MaxPool", ["t"], dilated | bad)]),
        "dilated MaxPool, strided": ("mnn", "wrong-node", 13, [
            ("MaxPool", ["t"], dilated | bad | {"strides": [1, 1]})]),
        "Pad-18 axes": ("mnn", "crash", 18, [
            ("Pad", ["t", _ints(1, 1, 1, 1), "", _ints(2, 3)], bad)]),
        "5-D Resize": ("mnn", "crash", 13, [
            ("Unsqueeze", ["t", _ints(1)], {}),
            ("Resize", [".", "", _floats(1, 1, 1, 2, 2)], {"mode": "linear", **bad}),
            ("Squeeze", [".", _ints(1)], {})]),
        "If": ("mnn", "null-output", 13, [
            ("ReduceMax", ["t"], {"keepdims": 0}), ("Greater", [".", _floats(0)], {}),
            ("If", ["."], branches | bad)]),
        "Loop": ("mnn", "null-output", 13, [
            ("Loop", [np.array(2), np.array(True), "t"], {"body": _loop_body(), **bad})]),
        "BitShift": ("mnn", "null-output", 13, [
            whole[0], ("Cast", ["."], {"to": 2}),
            ("BitShift", [".", np.array([1], np.uint8)], {"direction": "RIGHT", **bad}), *back]),
        "NonZero": ("mnn", "null-output", 13, [
            ("NonZero", ["t"], bad), *back, ("ReduceMean", ["."], {}), ("Mul", [".", "t"], {})]),
        "cubic GridSample": ("ncnn", "wrong-node", 20, [
            ("GridSample", ["t", _swirl(side)], {"mode": "cubic", **bad})]),
        "ScatterND": ("ncnn", "unsupported-op", 13, [
            ("ScatterND", ["t", _ints(0, 1, 0, 0)[None], _floats(9)], bad)]),
        "GridSample batch": ("ncnn", "wrong-node", 16, [
            ("Reshape", ["t", _ints(4, channels // 4, side, side)], {}),
            ("GridSample", [".", _swirl(side).repeat(4, 0)], bad),
            ("Reshape", [".", _ints(1, channels, side, side)], {})]),
    }  # fmt: skip


def buried(model, tensor, steps, gain=0.05, name="bad"):
    """`model` with `gain` times the pooled result of `steps` added to `tensor`."""
    model, nodes = onnx.ModelProto.FromString(model.SerializeToString()), []
    tail = [("GlobalAveragePool", ["."], {}), ("Mul", [".", _floats(gain)], {})]
    for number, (op_type, inputs, attributes) in enumerate(
        [*steps, *tail, ("Add", [".", "t"], {})]
    ):
        names = []
        for place, value in enumerate(inputs):
            if isinstance(value, str):
                names.append({".": f"{name}_{number - 1}", "t": tensor}.get(value, value))
            else:
                names.append(f"{name}_{number}_{place}")
                model.graph.initializer.append(numpy_helper.from_array(value, names[-1]))
        settings = {key: value for key, value in attributes.items() if key != "bad"}
        label = name if "bad" in attributes else f"{name}_step{number}"
        nodes.append(helper.make_node(op_type, names, [f"{name}_{number}"], label, **settings))
        for inner in (n for attribute in nodes[-1].attribute for n in attribute.g.node):
            inner.input[:] = [tensor if value == "t" else value for value in inner.input]
    after = 1 + next(n for n, node in enumerate(model.graph.node) if tensor in node.output)
    for node in model.graph.node[after:]:
        node.input[:] = [nodes[-1].output[0] if value == tensor else value for value in node.input]
    for node in reversed(nodes):
        model.graph.node.insert(after, node)
    return model


def transformer(blocks, width=64, tokens=32):
    """Pre-norm encoder blocks of 29 nodes each, spelt out as exporters do before opset 17."""
    random = np.random.default_rng(0)
    weights = {"eps": _floats(1e-5), "half": _floats(0.5), "one": _floats(1), "two": _floats(2)}
    weights |= {"root": _floats(2**0.5), "heads": _ints(1, tokens, 4, width // 4)}
    weights |= {"merged": _ints(1, tokens, width)}
    block = """
        mean# = ReduceMean<axes=[-1]>(x#)  centred# = Sub(x#, mean#)  square# = Pow(centred#, two)
        var# = ReduceMean<axes=[-1]>(square#)  safe# = Add(var#, eps)  std# = Sqrt(safe#)
        norm# = Div(centred#, std#)
        q# = MatMul(norm#, wq#)  qh# = Reshape(q#, heads)  qt# = Transpose<perm=[0, 2, 1, 3]>(qh#)
        k# = MatMul(norm#, wk#)  kh# = Reshape(k#, heads)  kt# = Transpose<perm=[0, 2, 3, 1]>(kh#)
        v# = MatMul(norm#, wv#)  vh# = Reshape(v#, heads)  vt# = Transpose<perm=[0, 2, 1, 3]>(vh#)
        score# = MatMul(qt#, kt#)  share# = Softmax<axis=-1>(score#)  mix# = MatMul(share#, vt#)
        back# = Transpose<perm=[0, 2, 1, 3]>(mix#)  flat# = Reshape(back#, merged)
        up# = MatMul(flat#, wu#)  scaled# = Div(up#, root)  erf# = Erf(scaled#)
        gate# = Add(erf#, one)  gated# = Mul(up#, gate#)  gelu# = Mul(gated#, half)
        down# = MatMul(gelu#, wd#)  x@ = Add(x#, down#)"""
    body = ""
    for n in range(blocks):
        body += block.replace("#", str(n)).replace("@", str(n + 1))
        for name in "qkvud":
            matrix = random.standard_normal((width, width)) * 0.5 / width**0.5
            weights[f"w{name}{n}"] = matrix.astype(np.float32)
    shape = f"float[1, {tokens}, {width}]"
    return parsed(f"encoder ({shape} x0) => ({shape} x{blocks}) {{{body}}}", **weights)
