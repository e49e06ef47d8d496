"""Parse an ONNX file but leave its large float weights in it. Copying them is most of the cost."""

import math
from collections.abc import Iterator
from typing import Any

import onnx

Span = tuple[int, int]

LEAST_LEFT_BYTES = 2**16
_VARINT, _WITH_LENGTH = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def parse_lean(content: memoryview) -> tuple[onnx.ModelProto, dict[str, int]]:
    """The model, and where in `content` each initializer that it has no values for begins."""
    model, offsets = onnx.ModelProto(), {}
    for graph in _merge_but(model, "graph", content, (0, len(content))):
        for stored in _merge_but(model.graph, "initializer", content, graph):
            tensor = model.graph.initializer.add()
            for start, end in list(_merge_but(tensor, "raw_data", content, stored)):
                if tensor.data_type == tensor.FLOAT and end - start == 4 * math.prod(tensor.dims):
                    offsets[tensor.name] = start
                else:
                    tensor.raw_data = bytes(content[start:end])
    return model, offsets


def _merge_but(message: Any, field: str, content: memoryview, span: Span) -> Iterator[Span]:
    """Merge `span` into `message`, but for the large values of `field`, whose places it yields."""
    wanted = message.DESCRIPTOR.fields_by_name[field].number << 3 | _WITH_LENGTH
    merged, end = span
    position = merged
    while end - position >= LEAST_LEFT_BYTES:
        key, body, after = _field(content, position)
        if after > end:
            break  # protobuf will say what is wrong.
        if key == wanted and after - body >= LEAST_LEFT_BYTES:
            message.MergeFromString(content[merged:position])
            yield body, after
            merged = after
        position = after
    message.MergeFromString(content[merged:end])


def _field(content: memoryview, position: int) -> tuple[int, int, int]:
    """A field's key, and where its value starts and ends."""
    key, body = _varint(content, position)
    if key & 7 == _VARINT:
        return key, body, _varint(content, body)[1]
    if key & 7 == _WITH_LENGTH:
        length, body = _varint(content, body)
        return key, body, body + length
    return key, body, body + _FIXED_WIDTHS.get(key & 7, len(content))


def _varint(content: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    return 0, len(content) + 1
