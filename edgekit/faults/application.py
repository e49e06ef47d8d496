"""What an application does to a picture on its way to the model, rightly or wrongly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

INTERPOLATIONS = ("bilinear", "antialiased", "nearest", "bicubic")
"""`bilinear` samples four pixels, as OpenCV and ncnn do; `antialiased` is Pillow's."""


def stretch(picture: Array, size: tuple[int, int], interpolation: str = "bilinear") -> Array:
    """An HWC uint8 picture at `size` (height, width), whatever that does to its proportions."""
    from PIL import Image

    if interpolation == "bilinear":
        return np.asarray(np.rint(_sampled(_sampled(picture, size[0], 0), size[1], 1)), np.uint8)
    method = Image.Resampling[interpolation.replace("antialiased", "bilinear").upper()]
    return np.asarray(Image.fromarray(picture).resize(size[::-1], method))


def _sampled(picture: Array, length: int, axis: int) -> Array:
    last = picture.shape[axis] - 1
    places = np.clip((np.arange(length) + 0.5) * (last + 1) / length - 0.5, 0, last)
    low = places.astype(int)
    weight = (places - low).reshape(-1, *[1] * (picture.ndim - axis - 1))
    before, after = picture.take(low, axis), picture.take(np.minimum(low + 1, last), axis)
    return np.asarray(before * (1 - weight) + after * weight)


def letterbox(
    picture: Array,
    size: tuple[int, int],
    interpolation: str = "bilinear",
    fill: int = 114,
    centred: bool = True,
) -> Array:
    """The whole picture in its own proportions, with borders of `fill`."""
    height, width = _scaled(picture, min(np.divide(size, picture.shape[:2])))
    top, left = ((size[0] - height) // 2, (size[1] - width) // 2) if centred else (0, 0)
    boxed = np.full((*size, *picture.shape[2:]), fill, np.uint8)
    boxed[top : top + height, left : left + width] = stretch(
        picture, (height, width), interpolation
    )
    return boxed


def centre_crop(
    picture: Array, size: tuple[int, int], interpolation: str = "bilinear", share: float = 1.0
) -> Array:
    """The middle `share` of the shorter side, in its own proportions."""
    height, width = _scaled(picture, max(np.divide(size, picture.shape[:2])) / share)
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    return stretch(picture, (height, width), interpolation)[top:, left:][: size[0], : size[1]]


def _scaled(picture: Array, factor: float) -> tuple[int, int]:
    return max(1, round(picture.shape[0] * factor)), max(1, round(picture.shape[1] * factor))


def wrong_axis_order(tensor: Array, order: tuple[int, ...]) -> Array:
    """Written in `order` and read in the tensor's own: (0, 2, 3, 1) is HWC taken for CHW."""
    return tensor.transpose(order).reshape(tensor.shape)


def read_in_axis_order(tensor: Array, order: tuple[int, ...]) -> Array:
    """Written in the tensor's own order and read in `order`."""
    return tensor.reshape([tensor.shape[axis] for axis in order]).transpose(np.argsort(order))


def wrong_stride(tensor: Array, row: int, written: int, read: int) -> Array:
    """Rows of `row` values are `written` apart but `read` apart. The rest of memory is zero."""
    rows = tensor.reshape(-1, row)
    memory = np.zeros(len(rows) * max(written, read), tensor.dtype)
    memory[: len(rows) * written].reshape(-1, written)[:, :row] = rows
    return memory[: len(rows) * read].reshape(-1, read)[:, :row].reshape(tensor.shape)


def unsigned_as_signed(pixels: Array) -> Array:
    """uint8 pixels taken for int8."""
    return np.where(pixels >= 127.5, pixels - 256, pixels)
