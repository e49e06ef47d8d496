from unittest import mock

import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from edgekit.evidence import lean_model
from tests.diagnose.locate.networks import small_network

MODEL = small_network()
MODEL.graph.initializer.append(numpy_helper.from_array(np.arange(99), "not_floats"))
CONTENT = MODEL.SerializeToString()


def lean(content, least):
    with mock.patch.object(lean_model, "LEAST_LEFT_BYTES", least):
        return lean_model.parse_lean(memoryview(content))


def refilled(content, least):
    model, offsets = lean(content, least)
    for tensor in model.graph.initializer:
        if tensor.name in offsets and not tensor.HasField("raw_data"):
            start = offsets[tensor.name]
            tensor.raw_data = content[start : start + 4 * int(np.prod(tensor.dims))]
    return model


def outcome(parse, *arguments):
    try:
        return parse(*arguments).SerializeToString()
    except Exception as error:
        return type(error)


def test_only_large_float_weights_are_left_in_the_file():
    model, offsets = lean(CONTENT, 500)
    assert list(offsets) == ["w1", "w2", "w3", "w4"]
    assert [tensor.name for tensor in model.graph.initializer if tensor.raw_data] == [
        "b",
        "not_floats",
    ]
    assert refilled(CONTENT, 500) == MODEL


@given(st.integers(0, len(CONTENT)), st.binary(max_size=4), st.integers(0, 4), st.integers(1, 3000))
def test_it_agrees_with_protobuf_on_a_damaged_model(position, junk, removed, least):
    content = CONTENT[:position] + junk + CONTENT[position + removed :]
    assert outcome(refilled, content, least) == outcome(onnx.ModelProto.FromString, content)
