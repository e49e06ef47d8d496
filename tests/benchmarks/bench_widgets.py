"""Kernel CPU for one move of a control, against `ipywidgets.interact` drawing the same figure.

Both sides run in one real kernel, so both pay for the experiment and for sending their picture.
"""

import pickle
import time
from importlib import import_module
from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient

from tests.benchmarks.harness import Cost, Row, call
from tests.notebooks.refresh import NOTEBOOKS, execute

SLIDERS = {
    "staleness": ("inference_ms", range(8, 48, 2)),
    "incoherence": ("pressure_kb", range(20, 180, 8)),
    "gridsample": ("height", range(15, 115, 5)),
    "raw_input": ("row_padding", [*range(1, 17), 3, 9, 5, 12]),
}


def cpu_per_move(knob, values):
    knob.value = values[-1]
    start = time.process_time()
    for value in values:
        knob.value = value
    return Cost((time.process_time() - start) / len(values))


def against_interact(what, panel, name, values):
    import ipywidgets as widgets
    from IPython.display import display

    view, knob = panel.views[0], panel.knobs[name]
    ours = cpu_per_move(knob, values)
    panel.views, drawn = [], []

    def draw(value):
        knob.value = value
        figure = view.scene_type(view.experiment(view.settings())).figure
        display(figure)
        drawn.append(value)

    theirs = widgets.IntSlider(0, 0, 10**6) if isinstance(values[0], int) else widgets.FloatText()
    widgets.interact(draw, value=theirs)
    peer = cpu_per_move(theirs, values)
    assert drawn[-len(values) :] == list(values)
    return Row(what, ours, "interact", peer)


def viewer_rows(height, width):
    import edgekit
    from edgekit.cases.material import photograph
    from edgekit.faults.storage import Storage
    from edgekit.ui.viewers import TensorViewer

    expected = photograph(height, width)[None]
    dump = Storage("int8", block=8, scale=1 / 255, zero_point=-128).pack(expected).tobytes()
    report = edgekit.explain(expected, dump)
    for name, values in (
        ("channel", [1, 2, 0] * 6),
        ("scale", np.linspace(0.001, 0.01, 18).tolist()),
    ):
        what = f"viewer, 1x3x{height}x{width}, {name}"
        yield against_interact(what, TensorViewer(report).panel, name, values)


def workbench_rows():
    from edgekit.cases.workbench.examples import EXAMPLES
    from edgekit.ui.workbench import Workbench

    bench = Workbench()
    for name in EXAMPLES:
        cost = call(lambda name=name: (bench.load_example(name), bench.wait()))
        yield Row(f"workbench, click to verdict: {name}", cost)
    rng = np.random.default_rng(0)
    frame = rng.random((1, 3, 2160, 3840), np.float32)
    np.save("desktop.npy", frame)
    frame.transpose(0, 2, 3, 1).astype(np.float16).tofile("board.bin")
    run = rng.random((100_000, 1000), np.float32)
    np.save("expected.npy", run)
    np.save("frames.npy", np.concatenate([run[:1], run[:-1]]))
    tombstone = EXAMPLES["Tombstone"].files()["4_tombstone.txt"]
    Path("logcat.txt").write_bytes(
        b"01-02 10:00:00.000  41  42 I Camera: frame done\n" * 2_100_000 + tombstone
    )
    large = {
        "a 4K frame": "desktop.npy\nboard.bin",
        "100,000 frames": "expected.npy\nframes.npy",
        "a 100 MB logcat": "logcat.txt",
        "a million pasted numbers": " ".join(f"{value:.6f}" for value in run[:1000].ravel()),
    }
    for name, text in large.items():
        bench = Workbench()
        bench.paste.value = text
        yield Row(
            f"workbench, click to verdict: {name}",
            call(lambda b=bench: (b.add.click(), b.wait()), 1),
        )
        assert bench.results[0].report


def measure_in_kernel():
    rows = []
    for lesson, (name, values) in SLIDERS.items():
        panel = import_module(f"edgekit.ui.lessons.{lesson}").panel()
        rows.append(against_interact(f"{lesson}, {name}", panel, name, list(values)))
    for size in (60, 80), (1080, 1920), (2160, 3840):
        rows += viewer_rows(*size)
    for lesson, knob, crash in ("gridsample", "heap_fill", 165), ("null_output", "unchecked", True):
        panel = import_module(f"edgekit.ui.lessons.{lesson}").panel()
        panel.knobs[knob].value = crash
        rows.append(
            Row(f"{lesson}, click to real crash (wall)", call(panel.views[-1].button.click))
        )
    Path("rows.pickle").write_bytes(pickle.dumps([*rows, *workbench_rows()]))


def run(folder):
    code = f"""%matplotlib inline
import sys, matplotlib.pyplot
matplotlib.pyplot.close(matplotlib.pyplot.figure())
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.benchmarks.bench_widgets import measure_in_kernel
measure_in_kernel()"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook, timeout=900).execute(cwd=str(folder))
    yield from pickle.loads((folder / "rows.pickle").read_bytes())
    for path in NOTEBOOKS:
        yield Row(
            f"{path.stem}, with kernel start", call(lambda path=path: execute(path, folder), 1)
        )
