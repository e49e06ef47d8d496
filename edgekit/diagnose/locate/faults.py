"""A located fault, and which node takes the blame for it."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from edgekit.diagnose.graph import WEIGHTED, Graph, Piece
from edgekit.diagnose.locate.gap import Array
from edgekit.diagnose.locate.layers import Layer, Walk
from edgekit.report import Certainty
from edgekit.runtimes.targets import Failure

_UNLIKELY = frozenset(
    "BatchNormalization Cast Clip DequantizeLinear Dropout Flatten Identity QuantizeLinear Relu "  # noqa: SIM905
    "Reshape Squeeze Unsqueeze".split()
)


@dataclass(eq=False)
class Fault:
    node: int
    nodes: list[int]
    """Every node that may share the blame."""
    piece: Piece | None = None
    """The smallest model that shows it."""
    certainty: Certainty = "likely"
    failure: Failure | None = None
    tensor: str = ""
    expected: Array | None = None
    observed: Array | None = None
    evidence: dict[str, Any] = field(default_factory=dict)

    def pair(self) -> tuple[Array, Array]:
        """The tensor that shows a wrong value: as it should be, and as it was."""
        assert self.expected is not None and self.observed is not None
        return self.expected, self.observed


def suspects(graph: Graph, nodes: list[int], cleared: Container[int] = ()) -> list[int]:
    """Nodes that were judged as one, those that do the most work first."""

    def suspicion(index: int) -> tuple[bool, bool, bool, int]:
        op_type = graph.nodes[index].op_type
        is_heavy = op_type.removeprefix("QLinear").removesuffix("Integer") in WEIGHTED
        return index not in cleared, is_heavy, op_type not in _UNLIKELY, index

    return sorted(graph.live(nodes) or nodes, key=suspicion, reverse=True)


def value_faults(walk: Walk, wrong: list[Layer]) -> list[Fault]:
    """One fault for each wrong layer that no earlier one accounts for."""
    names = {layer.tensor for layer in wrong}
    cleared = {
        n for layer in walk.layers.values() if layer.tensor not in names for n in layer.nodes
    }
    faults: list[Fault] = []
    blamed: set[int] = set()
    for layer in wrong:
        if blamed.intersection(layer.nodes) or is_misled(walk, layer, names):
            continue
        blamed.update(set(layer.nodes) - cleared or layer.nodes)
        fault = Fault(
            suspects(walk.graph, layer.nodes, cleared)[0], layer.nodes, tensor=layer.tensor
        )
        fault.expected, fault.observed = walk.pair(layer.tensor)
        faults.append(fault)
    return faults


def is_misled(walk: Walk, layer: Layer, wrong: set[str]) -> bool:
    """Whether a layer is right after all, and never saw the wrong input that the target showed."""
    after_wrong = wrong.intersection(walk.graph.sources(layer.nodes))
    return bool(after_wrong) and layer.is_nearer_baseline()
