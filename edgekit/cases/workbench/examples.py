"""The files behind the workbench's example buttons."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from edgekit.cases import null_output
from edgekit.cases.material import photograph, report_text
from edgekit.evidence.containers import npy_bytes
from edgekit.faults.storage import Storage


@dataclass(frozen=True)
class Example:
    files: Callable[[], dict[str, bytes]]
    runtime: str = ""


def packed_example() -> tuple[NDArray[Any], bytes]:
    """A photograph, and its bytes as an RK356x keeps them."""
    reference = photograph(120, 150)[None]
    storage = Storage("int8", block=8, row_stride=152 * 8, scale=1 / 255, zero_point=-128)
    return reference, storage.pack(reference).tobytes()


def _reported(*names: str) -> dict[str, bytes]:
    return {f"{name}.txt": report_text(name).encode() for name in names}


def _packed() -> dict[str, bytes]:
    reference, dump = packed_example()
    return {"desktop.npy": npy_bytes(reference), "board.bin": dump}


def _segmenter() -> dict[str, bytes]:
    model = null_output.network(10, "Resize").SerializeToString()
    return {"segmenter.onnx": model, "input.npy": npy_bytes(null_output.inputs()["image"])}


EXAMPLES = {
    "Late frame": Example(lambda: {**_reported("1_logcat"), "xor_truth.txt": b"0\n1\n1\n"}),
    "1 in 1,000": Example(lambda: _reported("2_right", "2_wrong")),
    "ncnn crash": Example(lambda: _reported("3_gdb", "3_onnx2ncnn")),
    "Tombstone": Example(lambda: _reported("4_tombstone")),
    "TIDL config": Example(lambda: _reported("5_config", "5_tensor")),
    "Real MNN fault": Example(_segmenter, runtime="mnn"),
    "Packed dump": Example(_packed),
}
