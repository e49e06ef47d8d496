"""Tensors like real ones, made from matplotlib's sample photograph."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.benchmarks.real_models import photograph


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def noisy(x, level=0.02):
    return x + np.float32(level * x.std()) * random(*x.shape, seed=9)


def overwritten(x, where, values):
    """With flat elements replaced."""
    result = x.copy()
    result.reshape(-1)[where] = values
    return result


def codes(x, scale, zero=0, dtype="int8"):
    return (np.rint(x / scale) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


PIXELS = np.rint(photograph(60, 74, 0, 1 / 255)[0].transpose(1, 2, 0)).astype(np.uint8, order="C")
PHOTO = np.ascontiguousarray(PIXELS.transpose(2, 0, 1)[None]) / np.float32(255)
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 1, 3, 1, 1)
NORMALISED = (PHOTO - MEAN) / STD
_PATCHES = sliding_window_view(NORMALISED[0], (3, 3), (1, 2))[:, ::2, :66:2]
FEATURES = np.einsum("chwij,ocij->ohw", _PATCHES, random(20, 3, 3, 3) / 3).copy()[None]
RELU = np.maximum(FEATURES - 1, 0)
LOGITS = 2 * random(1, 1000)
BOXES_AND_SCORES = np.concatenate(
    [640 * sigmoid(random(1, 4, 900)), sigmoid(random(1, 20, 900) - 3)], 1
)
