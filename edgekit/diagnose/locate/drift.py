"""Where the output's error comes from when no node is wrong."""

from edgekit.diagnose.graph import Graph
from edgekit.diagnose.locate.layers import Layer, Walk
from edgekit.diagnose.locate.rounding import ends_gelu

_NOTABLE, _MOST_ROUNDING = 1e-4, 0.3
_FLOAT32_ROUNDING = 1e-7


def largest(graph: Graph, layers: dict[str, Layer], precision: str, target: str) -> list[str]:
    """A note on the layer that adds most error of its own."""
    ends = (layers[name].accumulated for name in graph.outputs if name in layers)
    error = max(filter(None, ends), default=0.0)
    # In a clean run, a layer that is far off was only misreported.
    rounded = [layer for layer in layers.values() if layer.local.relative < _MOST_ROUNDING]
    if error < _NOTABLE or not rounded:
        return []
    worst = max(rounded, key=lambda layer: layer.local.relative)
    index = graph.producer[worst.tensor]
    note = (
        f"Small errors add up to {error:.2g} at the output. The largest in one layer is "
        f"{worst.local.relative:.2g}, at {graph.label(index)}"
    )
    if precision == "float32" and ends_gelu(graph, index):
        note += ", which ends a GELU: converters replace its erf with a tanh approximation"
        note += " (in MNN, unless given --useGeluApproximation 0)" * ("MNN" in target)
    return [note + "."]


def steepest(walk: Walk) -> str:
    """A sentence on the layer that most magnifies its inputs' error, as a sine of 1e6 does."""
    errors = {name: layer.accumulated or 0.0 for name, layer in walk.layers.items()}

    def before(layer: Layer) -> float:
        return max((errors.get(name, 0.0) for name in walk.graph.sources(layer.nodes)), default=0)

    def growth(layer: Layer) -> float:
        return errors[layer.tensor] / (before(layer) + _FLOAT32_ROUNDING)

    notable = (layer for layer in walk.layers.values() if errors[layer.tensor] > _NOTABLE)
    worst = max(notable, key=growth, default=None)
    if worst is None or growth(worst) < 10:
        return ""
    change = f"from {before(worst):.2g} to {errors[worst.tensor]:.2g}"
    return (
        f" The error grows most at {walk.graph.label(walk.graph.producer[worst.tensor])}, {change}."
    )
