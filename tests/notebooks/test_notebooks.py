import json
import re

import nbformat
import pytest

from tests.notebooks.refresh import NOTEBOOKS, WIDGET, execute

SHOWS = {
    "00": ["ncnn", "NHWC"],
    "01": ["[1, 1, 2, 3, 4", "1 frame late", "Not yet"],
    "02": ["2,995 clean runs", "stale-lines (proven)", "UNEXPLAINED", "Not yet"],
    "03": ["killed by SIGSEGV", "176,000 of 264,000", "gridsample-rank", "Not yet"],
    "04": ["Converted Success!", "at 0x0 ... killed by SIGSEGV", "null-output", "Not yet"],
    "05": ["FB FA 7A 3F", "inQuantFactor = 255", "padding (proven)", "Not yet"],
    "06": ["controls"],
    "07": ["Ticket"],
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@each_notebook
def test_it_runs_top_to_bottom_with_nothing_to_download(path, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "cache"))
    shown = outputs(execute(path, tmp_path))
    text = "\n".join(out.get("text") or out.data["text/plain"] for out in shown)
    assert [phrase for phrase in SHOWS[path.name[:2]] if phrase not in text] == []
    assert "Warning" not in text
    assert not (tmp_path / "cache").exists()


@each_notebook
def test_it_is_stored_with_pictures_and_without_dead_widgets(path):
    notebook = nbformat.read(path, as_version=4)
    stored = json.dumps(outputs(notebook))
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert "image/png" in stored
    assert WIDGET not in stored
    assert "widgets" not in notebook.metadata
    for target in re.findall(r"\]\((\w+\.ipynb)\)", path.read_text(encoding="utf-8")):
        assert path.with_name(target).exists()
