import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgekit import InputError
from edgekit.evidence.dumps import find_dumps

NAMES = ["/stem/Conv_output_0", "pool:0", "head.conv", "385", "a/b", "a:b", "输出"]


def found(folder, *files, names=NAMES):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    dumps = find_dumps(folder, names, {"/stem/Conv": NAMES[0]})
    return {name: path.relative_to(folder).as_posix() for name, path in dumps.files.items()}


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("_stem_Conv_output_0.npy", NAMES[0]),
        ("stem-conv-output-0.RAW", NAMES[0]),
        ("stem/Conv_output_0.bin", NAMES[0]),
        ("_stem_Conv.npy", NAMES[0]),
        ("007_pool_0.npy", "pool:0"),
        ("head.conv.txt", "head.conv"),
        ("025_ConvClip_385_shape_1_384_14_14_float.npy", "385"),
        ("输出.npy", "输出"),
    ],
)
def test_file_names_as_tools_write_them(tmp_path, file, name):
    assert found(tmp_path, file) == {name: file}


def test_a_name_that_fits_two_tensors_is_not_guessed(tmp_path):
    assert found(tmp_path, "a_b.npy") == {}


def test_an_rknn_snapshot_gives_the_boards_binary_files(tmp_path):
    (tmp_path / "map_name_to_file.txt").write_text("layer_name  file_name\n---\na:b   a_b.txt  \n")
    files = [
        f"{side}/{form}" for side in ("golden", "simulator") for form in ("a_b.txt", "npy/a_b.npy")
    ]
    assert found(tmp_path, *files) == {"a:b": "simulator/npy/a_b.npy"}
    assert found(tmp_path, "runtime/a_b.txt") == {"a:b": "runtime/a_b.txt"}


def test_two_runs_in_one_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="keep one run"):
        found(tmp_path, "one/385.npy", "two/385.npy")


@given(st.lists(st.text(min_size=1, max_size=12), min_size=1, max_size=6, unique=True))
def test_a_mangled_name_never_finds_another_tensor(names):
    for name in names:
        mangled = re.sub(r"\W", "_", name)
        assert set(find_dumps({name: 0}, names, {}).files) == {name}
        assert set(find_dumps({mangled: 0}, names, {}).files) <= {name, mangled}


@given(text=st.text(st.sampled_from("0123456789 \t\r\n,ab/é"), max_size=80))
def test_any_index_file_is_read_or_refused(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("dumps")
    for index in ("net.layer_info.txt", "map_name_to_file.txt"):
        (folder / index).write_text(text, "utf-8")
    try:
        matched = found(folder, "tidl_trace0001_00001_00002_00003x00004.y", names=["a"])
    except InputError as error:
        assert "two names" in str(error)
    else:
        assert not matched or re.search(r"1[ \t,]+[/ \t,]*a", text)
