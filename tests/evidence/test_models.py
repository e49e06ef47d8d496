import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit.evidence.models import model_inputs, read_model
from tests.diagnose.locate.networks import parsed, small_network

CONTENT = small_network().SerializeToString()


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "模型 a" / "M.ONNX"
    path.parent.mkdir()
    settings = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(small_network(), path, format="protobuf", **settings)
    return path


def test_external_weights_are_loaded(external):
    loaded = [tensor.raw_data for tensor in read_model(str(external)).graph.initializer]
    assert loaded == [tensor.raw_data for tensor in small_network().graph.initializer]


def test_missing_or_short_weights_are_named(external):
    with pytest.raises(InputError, match="give its path"):
        read_model(external.read_bytes())
    (external.parent / "weights").write_bytes(bytes(40))
    with pytest.raises(InputError, match="cannot read the weights"):
        read_model(external)
    (external.parent / "weights").unlink()
    with pytest.raises(InputError, match="weights file weights beside it, which is missing"):
        read_model(external)


@pytest.mark.parametrize("absolute", [False, True])
def test_weights_outside_the_folder_are_refused(external, tmp_path, absolute):
    moved = (external.parent / "weights").rename(tmp_path / "weights")
    model = onnx.load_model_from_string(external.read_bytes())
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(moved) if absolute else "../weights"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_model(external)


@pytest.mark.parametrize("content", [b"", b"7767517\n2 2\n", CONTENT[:500]])
def test_what_is_no_model_is_refused(content):
    with pytest.raises(InputError, match="not an ONNX model"):
        read_model(content)


def test_a_name_that_is_no_text_is_refused():
    with pytest.raises(InputError, match="not UTF-8"):
        read_model(CONTENT.replace(b"node_c1", b"node_\xff1"))


@given(st.integers(0, len(CONTENT)), st.binary(max_size=4))
def test_a_damaged_model_is_read_or_refused(position, junk):
    try:
        inputs = model_inputs(
            read_model(CONTENT[:position] + junk + CONTENT[position + len(junk) :])
        )
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert all(isinstance(tensor, np.ndarray) for tensor in inputs.values())


def test_made_inputs_are_smooth_like_a_photograph_and_repeatable():
    model = parsed("g (float[N, 3, H, W] x) => (float[] y) { y = Neg(x) }")
    image = model_inputs(model)["x"]
    assert image.shape == (1, 3, 224, 224) and 0.5 < image.std() < 1.5
    assert np.corrcoef(image[..., 1:].ravel(), image[..., :-1].ravel())[0, 1] > 0.8
    assert np.array_equal(image, model_inputs(model)["x"])


def test_made_indices_fit_their_table_and_the_given_length():
    text = "g (int64[1, T] ids, int64[1, T] mask) => (float[] y) { y = Gather(table, ids) }"
    model = parsed(text, table=np.ones((5, 2), "f"))
    ids = model_inputs(model, {"mask": np.ones((1, 99))})["ids"]
    assert ids.shape == (1, 99) and set(ids.flat) == set(range(5))


def test_given_inputs_take_the_models_shape_and_type(tmp_path):
    model, image = small_network(), np.random.default_rng(0).random((3, 24, 24))
    image.astype("f").tofile(tmp_path / "x.raw")
    np.save(tmp_path / "x.npy", np.asfortranarray(image))
    for given_as in (image, [f"x={tmp_path / 'x.raw'}"], tmp_path / "x.npy"):
        tensor = model_inputs(model, given_as)["x"]
        assert tensor.dtype == "f" and np.array_equal(tensor, image.astype("f")[None])


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("float[1, 3, 4, 4]", np.ones((1, 4, 4, 3)), "the model takes"),
        ("float[2]", np.full(2, np.nan), "nothing but NaN"),
        ("uint8[2]", np.array([1, 300]), "cannot hold"),
        ("float[99999, 99999]", None, "over"),
        ("string[2]", None, "number type"),
    ],
)
def test_inputs_that_cannot_fit_are_refused(declared, value, message):
    with pytest.raises(InputError, match=message):
        model_inputs(parsed(f"g ({declared} x) => (float[] y) {{ y = Identity(x) }}"), value)
