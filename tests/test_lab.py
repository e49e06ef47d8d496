import pytest

from edgekit import InputError, lab, shipped


def test_notebooks_are_copied_and_edits_are_kept(tmp_path):
    folder = tmp_path / "我的 notebooks"
    assert lab.launch([str(folder), "--copy-only"]) == 0
    edited, deleted = sorted(folder.iterdir())[:2]
    edited.write_text("my work")
    deleted.unlink()
    lab.prepare(folder)
    assert edited.read_text() == "my work"
    assert deleted.read_bytes() == (shipped.NOTEBOOKS / deleted.name).read_bytes()
    assert len(list(folder.iterdir())) == 8


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="as a folder"):
        lab.prepare(tmp_path / "taken")


def test_flags_go_to_jupyterlab(tmp_path):
    assert lab.command(tmp_path, ["--port", "9000"])[-2:] == ["--port", "9000"]
