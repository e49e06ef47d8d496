"""Uses of single operators that a runtime gets wrong. Each was seen in a run of that runtime."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx

from edgekit.diagnose.check.probe import Probe
from edgekit.report import Certainty

SEEN_ON = {"mnn": ["MNN 3.6.1"], "ncnn": ["ncnn 1.0.20261020 with pnnx 20261020"]}
NEED_SHAPES = ("GridSample", "Softmax", "LogSoftmax", "Resize", "Upsample")

# The inputs whose values, not shapes, decide the shape of an operator's output.
_SIZING_INPUTS = {
    **dict.fromkeys(("NonZero", "Unique", "ConstantOfShape"), (0,)),
    **dict.fromkeys(("Compress", "Reshape", "Expand", "Tile", "TopK", "Pad", "OneHot"), (1,)),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}


@dataclass(frozen=True)
class Use:
    """A node, with what is known of the tensors around it."""

    node: onnx.NodeProto
    opset: int
    probe: Probe
    version: str | None
    """The runtime's, if it is pinned."""
    nested: bool = False

    def attribute(self, name: str, default: Any = None) -> Any:
        found = (each for each in self.node.attribute if each.name == name)
        value = next(map(onnx.helper.get_attribute_value, found), default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def input(self, position: int) -> str:
        return self.node.input[position] if position < len(self.node.input) else ""

    def shape(self, position: int = 0) -> tuple[int, ...]:
        """Empty if it is not known."""
        return self.probe.shapes.get(self.input(position), ())

    @property
    def growth(self) -> float:
        """Output values for each input value; NaN if that is not known."""
        before, after = self.shape(), self.probe.shapes.get(self.node.output[0])
        return math.prod(after) / max(math.prod(before), 1) if before and after else math.nan

    def varies(self, position: int) -> bool:
        name = self.input(position)
        return bool(name) and not self.nested and name not in self.probe.graph.static

    def range(self, position: int) -> tuple[float, float]:
        return self.probe.ranges.get(self.input(position), (0, 0))


@dataclass(frozen=True)
class Rule:
    runtime: str
    operators: str
    kind: str
    applies: Callable[[Use], object]
    trouble: str
    """Follows the node's name in a sentence."""
    fix: str
    certainty: Certainty = "likely"
    also_seen_on: tuple[str, ...] = ()


def sized_by_values(use: Use) -> bool:
    return any(map(use.varies, _SIZING_INPUTS.get(use.node.op_type, ())))


def _resizes(use: Use, *modes: str) -> bool:
    return use.attribute("mode", "nearest") in modes and use.growth != 1


def _coordinates(use: Use) -> str:
    default = "half_pixel" if use.opset >= 11 else "asymmetric"
    return str(use.attribute("coordinate_transformation_mode", default))


def _enlarges_by_cubic(use: Use) -> bool:
    return _resizes(use, "cubic") and use.growth > 1 and "half_pixel" in _coordinates(use)


def _pads_unevenly_below(use: Use) -> bool:
    """SAME_LOWER differs from SAME_UPPER only where the padding of an axis is odd."""
    if use.attribute("auto_pad") != "SAME_LOWER":
        return False
    kernel = use.attribute("kernel_shape") or use.shape(1)[2:]
    strides, dilations = (
        use.attribute(key) or [1] * len(kernel) for key in ("strides", "dilations")
    )
    return not use.shape() or any(
        max((taps - 1) * dilation - (size - 1) % max(stride, 1), 0) % 2
        for size, taps, stride, dilation in zip(
            use.shape()[2:], kernel, strides, dilations, strict=False
        )
    )


def _names_some_axes(use: Use) -> bool:
    graph, axes = use.probe.graph, use.input(3)
    every_axis = list(range(len(use.shape())))
    return bool(axes) and not (axes in graph.weights and graph.weight(axes).tolist() == every_axis)


def _old_default_axis(use: Use) -> bool:
    """Before opset 13 the default is all axes from 1 on; since then it is the last alone."""
    return use.opset < 13 and use.attribute("axis") is None and math.prod(use.shape()[1:-1]) > 1


def _old_spanning_axis(use: Use) -> bool:
    """Before opset 13, `axis` means that axis and all after it."""
    axis = use.attribute("axis")
    return use.opset < 13 and axis is not None and math.prod(use.shape()[axis:][1:]) > 1


def _reflects_beyond(use: Use, limit: float) -> bool:
    return use.attribute("padding_mode") == "reflection" and use.probe.peak(use.input(1)) > limit


def _antialiases(use: Use) -> bool:
    return bool(use.attribute("antialias")) and _resizes(use, "linear", "cubic") and use.growth < 1


def _crops(use: Use) -> bool:
    pads = use.attribute("pads") or use.range(1)
    # MNN 3.2.0 goes wrong only if the node both crops and pads.
    return bool(min(pads) < 0 and (use.version != "3.2.0" or max(pads) > 0))


_MODULE_API = "Run it with the Module API (MNN::Express::Module)"
_EXPLICIT_SOFTMAX = "Export at opset 13 or later, with the axis stated."
_NO_REFLECTION = "Use border padding, or reflect the grid before sampling."
_BLUR = "Blur or pool first, then resize without antialiasing."

RULES = [
    Rule(
        "mnn", "If Loop", "null-output", lambda use: True,
        "has a subgraph: MNN converts it, but the Session API then leaves the output null",
        f"{_MODULE_API}. An If that only tests a shape can be folded away: fix the input's shape, "
        "and save the model with onnxruntime's ORT_ENABLE_BASIC optimisations.",
    ),
    Rule(
        "mnn", " ".join(_SIZING_INPUTS), "null-output", sized_by_values,
        "has an output whose shape depends on the input's values, so MNN creates no Session for it",
        f"{_MODULE_API}, or cut the model before this node and finish in the application.",
    ),
    Rule(
        "mnn", "NonMaxSuppression", "dynamic-shape", lambda use: True,
        "keeps a varying number of boxes, but MNN's Session always returns the greatest number",
        "Cut the model before this node and suppress boxes in the application.",
        certainty="possible",
    ),
    Rule(
        "mnn", "BitShift", "null-output",
        lambda use: use.probe.types.get(use.input(0)) == onnx.TensorProto.UINT8,
        "converts, but MNN cannot run it on uint8 and leaves the output null",
        "Cast to uint32 first.",
    ),
    Rule(
        "mnn", "Scan", "unsupported-op", lambda use: True,
        "is refused by MNN's converter", "Unroll it, or write it as a Loop for the Module API.",
    ),
    Rule(
        "mnn", "MaxPool AveragePool", "crash", lambda use: not use.attribute("strides"),
        "leaves `strides` to its default; MNN then crashes, or leaves the output null",
        "State strides=[1, 1] on the node.",
    ),
    Rule(
        "mnn", "MaxPool", "wrong-node", lambda use: max(use.attribute("dilations") or [1]) > 1,
        "is dilated, which MNN ignores", "Take the maximum of strided slices instead.",
    ),
    Rule(
        "mnn", "Pad", "crash", _names_some_axes,
        "has an `axes` input, which MNN ignores: it crashes, or pads the wrong axes",
        "Export at opset 17 or lower, or list the pads of every axis and drop `axes`.",
    ),
    Rule(
        "mnn", "Resize", "crash", lambda use: len(use.shape()) == 5 and _resizes(use, "linear"),
        "is linear over five axes, which crashes MNN at run time",
        "Resize height and width, then depth, as two four-axis steps.",
    ),
    Rule(
        "mnn", "Resize", "wrong-node", lambda use: use.opset == 10 and _resizes(use, "linear"),
        "is linear at opset 10, and MNN samples it at other positions than ONNX does",
        "Export at opset 11 or later.",
    ),
    Rule(
        "mnn", "Resize", "wrong-node", _enlarges_by_cubic,
        "is cubic with half-pixel coordinates, and MNN gets the borders wrong",
        "Use linear interpolation, or align_corners=True.",
    ),
    Rule(
        "mnn", "Pad", "wrong-node",
        lambda use: use.attribute("value") and use.attribute("mode", "constant") == "constant",
        "gives its fill value as an attribute, which MNN ignores", "Export at opset 11 or later.",
    ),
    Rule(
        "mnn", "Pad", "wrong-node", _crops,
        "crops with negative pads, which MNN gets wrong or overruns memory on",
        "Crop with a Slice instead.",
    ),
    Rule(
        "mnn", "Conv MaxPool AveragePool", "wrong-node", _pads_unevenly_below,
        "has auto_pad=SAME_LOWER, and MNN puts the odd row and column on the other side",
        "Replace auto_pad with explicit `pads`.",
    ),
    Rule(
        "mnn", "Softmax", "wrong-node", _old_default_axis,
        "spans all axes but the first at this opset; MNN takes only the last", _EXPLICIT_SOFTMAX,
    ),
    Rule(
        "mnn", "LogSoftmax", "wrong-node",
        lambda use: _old_spanning_axis(use)
        or (use.attribute("axis") is None and len(use.shape()) > 1),
        "has no axis, or one that spans several, and MNN takes another", _EXPLICIT_SOFTMAX,
    ),
    Rule(
        "mnn", "GridSample", "wrong-node", lambda use: "cubic" in use.attribute("mode", ""),
        "is cubic, which MNN runs as linear", "Train and export with linear sampling.",
    ),
    Rule(
        "mnn", "GridSample", "wrong-node", lambda use: _reflects_beyond(use, 1),
        "reflects coordinates beyond -1..1, which MNN gets wrong", _NO_REFLECTION,
    ),
    Rule("mnn", "Resize", "wrong-node", _antialiases, "antialiases, which MNN ignores", _BLUR),
    Rule(
        "ncnn", "GridSample", "gridsample-rank",
        lambda use: max(use.shape()[:1] + use.shape(1)[:1], default=1) > 1,
        "samples a batch, which can make ncnn read out of bounds. Wherever it loses the batch axis "
        "(always, before July 2026) it takes the 2-D grids for one 3-D grid",
        "Sample one batch item at a time, so that every GridSample has a batch of 1.",
        also_seen_on=("ncnn 1.0.20240102",),
    ),
    Rule(
        "ncnn", "GridSample", "wrong-node", lambda use: use.attribute("mode") == "cubic",
        "says `cubic`, which pnnx silently converts as bilinear",
        "Export at opset 16 to 19, where the mode is spelt `bicubic`.",
    ),
    Rule(
        "ncnn", "Softmax LogSoftmax", "wrong-node",
        lambda use: _old_default_axis(use) or _old_spanning_axis(use),
        "spans several axes at this opset; pnnx takes only one", _EXPLICIT_SOFTMAX,
    ),
    Rule(
        "ncnn", "Resize Upsample", "wrong-node",
        lambda use: _resizes(use, "linear", "cubic") and _coordinates(use) == "asymmetric",
        "has asymmetric coordinates, which pnnx converts as half-pixel ones, or not at all",
        "Export at opset 11 or later, with half_pixel or align_corners coordinates.",
    ),
    Rule(
        "ncnn", "Resize", "wrong-node",
        lambda use: len(use.shape()) == 5 and _resizes(use, "nearest", "linear"),
        "has five axes, and ncnn passes it through at the old size",
        "Resize height and width, then depth, as two four-axis steps.",
    ),
    Rule(
        "ncnn", "Gather", "wrong-node", lambda use: use.varies(1) and use.range(1)[0] < 0,
        "gets a negative index, which ncnn does not count from the end",
        "Add the axis's length to negative indices first.",
    ),
    Rule(
        "ncnn", "Gather", "wrong-node",
        lambda use: use.varies(0) and not use.varies(1) and math.prod(use.shape(1)) > 1,
        "has a constant list of indices, of which pnnx keeps only the first",
        "Take each index with a Slice, and concatenate them.",
    ),
    Rule(
        "ncnn", "GridSample", "wrong-node", lambda use: _reflects_beyond(use, 3),
        "reflects coordinates beyond -3..3, and ncnn reflects only once", _NO_REFLECTION,
    ),
    Rule("ncnn", "Resize", "wrong-node", _antialiases, "antialiases, which ncnn ignores", _BLUR),
]  # fmt: skip
