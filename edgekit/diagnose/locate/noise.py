"""Which layers differ by more than a low-precision target's own noise explains.

Three things add to that noise: the output's rounding to its grid, which is read off the tensor;
the rounding of weights and of unseen tensors, which is simulated; and whatever most layers share.
"""

import math
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from edgekit.diagnose.graph import WEIGHTED, Graph, filter_axis
from edgekit.diagnose.locate import rounding
from edgekit.diagnose.locate.gap import NO_GAP, Array, Gap, holds_indices, is_halved, sample
from edgekit.diagnose.locate.layers import Layer, Walk
from edgekit.diagnose.locate.residual import LEAST_NOISE, Residual, residual, step_of
from edgekit.diagnose.locate.steps import is_tipped
from edgekit.faults.weights import rounded_to_8_bits

_MOST_SHARED_NOISE = 0.04
_VOTERS = 9


@dataclass(frozen=True)
class Judgement:
    precision: str
    """float32, int8, or low-precision for anything between them."""
    wrong: list[Layer]
    clipped: list[str]
    """Tensors that lose much to saturation, but no more than a calibration may."""


def judge(walk: Walk, printed: float = 0.0) -> Judgement:
    """Work out the target's precision from its tensors, and judge every layer by that."""
    layers = list(walk.layers.values())
    steps = {layer.tensor: step_of(walk.observed[layer.tensor], printed) for layer in layers}
    real = [layer.tensor for layer in layers if _is_measurable(walk.observed[layer.tensor])]
    weighted = [layer for layer in layers if _has_weights(walk.graph, layer)]
    usual = median_low(layer.local.relative for layer in weighted) if len(weighted) > 2 else 0.0
    quantised = 3 * sum(steps[name] > 0 for name in real) > len(real)
    halved = 2 * sum(_fits_16_bits(walk.observed[name]) for name in real) > len(real)
    if not (quantised or halved or 2e-5 < usual < 2 * _MOST_SHARED_NOISE):
        return Judgement("float32", rounding.wrong_layers(walk, printed), [])
    exact = [layer for layer in layers if holds_indices(walk.observed[layer.tensor])]
    residuals = [
        residual(walk, layer, steps[layer.tensor] if quantised else None, printed)
        for layer in layers
        if not holds_indices(walk.observed[layer.tensor])
    ]
    wrong = _beyond_noise(walk, residuals, quantised or usual > LEAST_NOISE)
    wrong -= {name for name in wrong if _is_only_rounded(walk, walk.layers[name])}
    differing = (layer for layer in exact if layer.local.peak)
    wrong |= {layer.tensor for layer in differing if not is_tipped(walk, layer, LEAST_NOISE)}
    clipped = [r.layer.tensor for r in residuals if r.layer.local.relative > r.gap.relative + 0.1]
    wrong_layers = [layer for layer in layers if layer.tensor in wrong]
    return Judgement("int8" if quantised else "low-precision", wrong_layers, clipped)


def _is_only_rounded(walk: Walk, layer: Layer) -> bool:
    if layer.is_nearer_baseline(within=LEAST_NOISE):
        return True  # The node had its input in more precision than was shown.
    # fp16 rounds tiny values coarsely. An epsilon may vanish, and a mask become infinite.
    is_kept = layer.local.relative < 0.5 or layer.tensor in walk.graph.static
    return is_kept and is_halved(*walk.pair(layer.tensor))


def _is_measurable(tensor: Array) -> bool:
    return tensor.size >= 8 and not holds_indices(tensor)


def _has_weights(graph: Graph, layer: Layer) -> bool:
    return any(graph.nodes[index].op_type in WEIGHTED for index in layer.nodes)


def _fits_16_bits(tensor: Array) -> bool:
    """fp16 and bfloat16 leave the last 13 bits of a float32 empty."""
    return not (sample(tensor).astype(np.float32).view(np.uint32) & 0x1FFF).any()


def _beyond_noise(walk: Walk, residuals: list[Residual], rounds_weights: bool) -> set[str]:
    suspects = [r for r in residuals if r.is_wrong(NO_GAP, 0.0)]
    if not (suspects and rounds_weights):
        return {r.layer.tensor for r in suspects}
    by_channel = {r.layer.tensor: _simulated(walk, r.layer, True) for r in suspects}
    suspects = [r for r in suspects if r.is_wrong(by_channel[r.layer.tensor], 0.0)]
    if not suspects:
        return set()
    weighted = [r for r in residuals if _has_weights(walk.graph, r.layer) and r.gap.signal_rms]
    per_channel, shared = _calibrated(walk, weighted[:: len(weighted) // _VOTERS + 1])
    return {
        r.layer.tensor
        for r in suspects
        if r.is_wrong(_simulated(walk, r.layer, per_channel), shared)
    }


def _calibrated(walk: Walk, voters: list[Residual]) -> tuple[bool, float]:
    """Whether weights seem to be scaled per channel, and the noise that is left in most layers."""
    if not voters:
        return True, 0.0
    noises = {
        per_channel: [r.noise(_simulated(walk, r.layer, per_channel)) for r in voters]
        for per_channel in (True, False)
    }

    def misfit(per_channel: bool) -> float:
        ratios = (r.gap.rms / noise for r, noise in zip(voters, noises[per_channel], strict=True))
        return sum(abs(math.log(min(max(ratio, 0.25), 4))) for ratio in ratios)

    per_channel = misfit(True) <= misfit(False)
    left = [
        math.sqrt(max(r.gap.rms**2 - noise**2, 0)) / r.gap.signal_rms
        for r, noise in zip(voters, noises[per_channel], strict=True)
    ]
    return per_channel, min(median_low(left), _MOST_SHARED_NOISE) if len(left) > 2 else 0.0


def _simulated(walk: Walk, layer: Layer, per_channel: bool) -> Gap:
    """How far a layer moves when its weights and its unseen tensors are rounded to 8 bits."""
    graph = walk.graph

    def rounded(index: int, name: str, tensor: Array) -> Array:
        if tensor.ndim < 2:  # Biases and scalars are kept in higher precision.
            return tensor
        is_filters = per_channel and name in graph.static
        return rounded_to_8_bits(tensor, filter_axis(graph.nodes[index]) if is_filters else None)

    return walk.moved(layer, rounded)
