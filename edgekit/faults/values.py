"""Faults that change values and leave them in place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from edgekit.faults.storage import channel_axis

if TYPE_CHECKING:
    from numpy.typing import NDArray

FP16_MAX = 65504.0


@dataclass(frozen=True)
class Normalisation:
    """(pixel - mean) / std, on pixels of 0..255. There is one figure, or one for each channel."""

    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, pixels: NDArray[Any], axis: int | None = None) -> NDArray[Any]:
        mean, std = self._along(pixels, axis)
        return np.asarray((pixels - mean) / std)

    def undo(self, tensor: NDArray[Any], axis: int | None = None) -> NDArray[Any]:
        mean, std = self._along(tensor, axis)
        return np.asarray(tensor * std + mean)

    def _along(self, tensor: NDArray[Any], axis: int | None) -> list[NDArray[Any]]:
        shape = [1] * tensor.ndim
        shape[channel_axis(tensor.shape) if axis is None else axis] = -1
        return [np.array(figures, np.float32).reshape(shape) for figures in (self.mean, self.std)]


NORMALISATIONS = (
    Normalisation("0..255", (0,), (1,)),
    Normalisation("0..1", (0,), (255,)),
    Normalisation("-1..1", (127.5,), (127.5,)),
    Normalisation("ImageNet", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    Normalisation("ImageNet mean only", (123.675, 116.28, 103.53), (1,)),
    Normalisation("Caffe", (103.939, 116.779, 123.68), (1,)),
    Normalisation("CLIP", (122.7709, 116.746, 104.0937), (68.5005, 66.6322, 70.3232)),
    Normalisation("(x - 127.5) / 128", (127.5,), (128,)),
)


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def logit(probabilities: NDArray[Any]) -> NDArray[Any]:
    """What a tensor held before its sigmoid."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.log(probabilities) - np.log1p(-probabilities))


def softmax(logits: NDArray[Any], axis: int = -1) -> NDArray[Any]:
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))
