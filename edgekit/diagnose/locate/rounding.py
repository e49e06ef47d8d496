"""Which layers differ by more than float32 arithmetic allows."""

import numpy as np

from edgekit.diagnose.graph import Graph
from edgekit.diagnose.locate.gap import Array, flat_pair, gap, peak
from edgekit.diagnose.locate.layers import Layer, Walk
from edgekit.diagnose.locate.steps import is_tipped

TOLERANCE = 2e-3
"""Of each value's size plus the tensor's root mean square."""
_APPROXIMATE_TOLERANCE = 1e-2
_CANCELLATION = 1e-6
_GELU_BY_TANH = 1e-3  # The two forms of GELU are up to 4.8e-4 apart, whatever the value.
_APPROXIMATED = frozenset(
    "Celu Cos Elu Erf Exp GRU Gelu LSTM Log LogSoftmax Mish Pow RNN Selu Sigmoid Sin Softmax "  # noqa: SIM905
    "Softplus Tan Tanh".split()
)
_GELU_STEPS = ("Add", "Identity", "Mul")


def wrong_layers(walk: Walk, printed: float = 0.0) -> list[Layer]:
    """`printed` is how far values may have moved when they were written as text."""
    doubtful = (
        layer
        for layer in walk.layers.values()
        if layer.local.peak > TOLERANCE * layer.local.signal_rms
        or (layer.local.peak and walk.observed[layer.tensor].dtype.kind != "f")
    )
    return [
        layer
        for layer in doubtful
        if is_wrong(walk, layer.nodes, *walk.pair(layer.tensor), printed)
        and not is_tipped(walk, layer, TOLERANCE)
    ]


def is_wrong(
    walk: Walk, nodes: list[int], expected: Array, observed: Array, printed: float = 0.0
) -> bool:
    difference = gap(expected, observed)
    if expected.dtype.kind != "f" or np.isinf(difference.peak):
        return difference.peak > 0
    op_types = {walk.graph.nodes[index].op_type for index in nodes}
    is_rough = expected.itemsize < 4 or len(nodes) > 8 or op_types & _APPROXIMATED
    tolerance = _APPROXIMATE_TOLERANCE if is_rough else TOLERANCE
    slack = printed + _CANCELLATION * _input_size(walk, nodes)
    slack += _GELU_BY_TANH * any(ends_gelu(walk.graph, index) for index in nodes)
    if difference.rms > tolerance * difference.signal_rms + slack:
        return True
    if "Conv" in op_types:  # Winograd spreads the rounding of large values over their tile.
        slack += tolerance * difference.signal_peak
    first, second = flat_pair(expected, observed)
    allowed = tolerance * (abs(first) + difference.signal_rms) + slack
    return bool(np.any(abs(second - first) > allowed))


def _input_size(walk: Walk, nodes: list[int]) -> float:
    """A sum that cancels keeps the rounding of its terms. Masks near infinity do not count."""
    values = walk.baseline.values
    sources = (values[name] for name in walk.graph.sources(nodes) if name in values)
    return min(
        1e3, max((peak(tensor) for tensor in sources if tensor.dtype.kind == "f"), default=0)
    )


def ends_gelu(graph: Graph, index: int, steps: int = 6) -> bool:
    """Whether a node completes a GELU, which converters replace with the tanh form."""
    op_type = graph.nodes[index].op_type
    if op_type in ("Erf", "Gelu"):
        return True
    before = (graph.producer[name] for name in graph.reads[index] if name in graph.producer)
    return (
        op_type in _GELU_STEPS and steps > 0 and any(ends_gelu(graph, n, steps - 1) for n in before)
    )
