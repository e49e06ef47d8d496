"""Find what will go wrong with a TIDL config: its syntax, its scaling and its raw input file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.diagnose.encode import encode
from edgekit.diagnose.encode_loss import fitting
from edgekit.evidence import tidl
from edgekit.evidence.containers import mapped
from edgekit.evidence.raw import holds_floats
from edgekit.evidence.sources import named
from edgekit.evidence.tensors import Tensor, read
from edgekit.report import Certainty, Finding, InputError, Report

_SEEN_ON = "read in TI's sources, not run; versions differ"
_RAW_FILE = 1
_PICTURES = (".bmp", ".png", ".jpg", ".jpeg")


def check_tidl(text: str, folder: Path | None = None, inputs: Any = None) -> Report:
    """`folder` is where relative paths start. `inputs` are what the network should see."""
    config = tidl.parse_config(text)
    notes: list[str] = []
    findings = [
        _finding(f"Line {slip.line}: {slip.cause}.", slip.fix, line=slip.line, keys=list(slip.keys))
        for slip in config.slips
    ]
    findings += [*_normalisation(config), *_file_format(config)]
    for entry in config.inputs():
        findings += _scaling(entry)
    tensors = _given(config, inputs)
    on_disk = _raw_file(config, folder, notes) if all(t.typed for t in tensors) else None
    for raw in [tensor for tensor in tensors if not tensor.typed] + ([on_disk] if on_disk else []):
        findings += _file_size(config, raw, notes)
    for tensor in (tensor for tensor in tensors if tensor.typed):
        findings += _against_input(config, tensor)
    if not any(tensor.typed for tensor in tensors):
        notes.append("Give the network's float input (--input) to check the scale against it.")
    return Report(
        tool="check",
        verdict="fault" if findings else "clean",
        summary=findings[0].summary if findings else "No trouble was found in this TIDL config.",
        findings=findings,
        notes=notes,
        facts={"inputs": [vars(entry) for entry in config.inputs()]},
    )


def _finding(summary: str, fix: str, certainty: Certainty = "likely", **evidence: Any) -> Finding:
    return Finding("config", certainty, summary, {**evidence, "seen_on": _SEEN_ON}, fix)


def _given(config: tidl.Config, inputs: Any) -> list[Tensor]:
    """Inputs are matched by shape, since a config need not name them."""
    if isinstance(inputs, Mapping):
        return [read(source) for source in inputs.values()]
    texts = [
        item for item in (inputs if isinstance(inputs, list) else [inputs]) if isinstance(item, str)
    ]
    names = [
        item.partition("=")[0] for item in texts if "=" in item and not Path(item[:200]).exists()
    ]
    return [read(source) for source in named(inputs, [*names, *map(str, range(32))]).values()]


def _normalisation(config: tidl.Config) -> Iterator[Finding]:
    mean, scale = config.numbers("inMean"), config.numbers("inScale")
    if 1 not in config.numbers("inDataNorm"):
        if any(mean) or any(figure != 1 for figure in scale):
            cause = "inMean and inScale are ignored, because inDataNorm is not 1."
            yield _finding(cause, "inDataNorm = 1", keys=["inDataNorm"])
        return
    for entry in config.inputs():
        channels = entry.shape[1] or 1
        for key, figures in (("inMean", entry.mean), ("inScale", entry.scale)):
            if (entry.mean or entry.scale or not (mean or scale)) and len(figures) < channels:
                cause = f"{key} has {len(figures)} values for {channels} channels."
                yield _finding(cause, f"Give {key} one value for each channel.", keys=[key])


def _scaling(entry: tidl.Input) -> Iterator[Finding]:
    if entry.file_dtype not in (entry.dtype, "float32"):
        cause = f"The file is {entry.file_dtype} and the input {entry.dtype}; TIDL does not rescale integers."
        yield _finding(
            cause, tidl.config_lines(entry.file_dtype), "possible", keys=["rawDataInElementType"]
        )
    if entry.dtype == "float32":
        return
    scale = max(map(abs, entry.scale), default=1.0)
    span = (2 ** np.iinfo(entry.dtype).bits - 1) / entry.quant_factor * scale
    evidence: dict[str, Any] = {"keys": ["inQuantFactor", "inScale"], "span": span}
    if span < 0.05 and entry.quant_factor > 1 > scale:
        cause = f"inQuantFactor and inScale both scale the input down, so it spans only {span:.3g}."
        yield _finding(cause, "Keep one: drop inQuantFactor, or drop inDataNorm.", **evidence)
    elif span > 2000 and entry.dtype.endswith("8"):
        cause = f"The network's input spans {span:,.0f}, so a scale is probably inverted."
        fix = "inQuantFactor is 1 / the ONNX scale, and inScale is 1 / std."
        yield _finding(cause, fix, "possible", **evidence)


def _file_format(config: tidl.Config) -> Iterator[Finding]:
    name = "".join(config.settings.get("inData", [])[:1]).lower()
    file_format = config.number("inFileFormat", -1)
    if file_format == _RAW_FILE and name.endswith(_PICTURES):
        yield _finding(
            "inData is a picture, but it is read as raw bytes.",
            "inFileFormat = 0",
            keys=["inFileFormat"],
        )
    if file_format in (0, 2) and name.endswith((".y", ".bin", ".raw")):
        yield _finding(
            "inData is a raw file, but it is not read as one.",
            "inFileFormat = 1",
            keys=["inFileFormat"],
        )


def _raw_file(config: tidl.Config, folder: Path | None, notes: list[str]) -> Tensor | None:
    if config.number("inFileFormat", -1) != _RAW_FILE or not config.settings.get("inData"):
        return None
    name = config.settings["inData"][0]
    # The config's paths are often another machine's, with the file copied beside it.
    for path in (
        (folder or Path()) / name,
        (folder or Path()) / name.replace("\\", "/").split("/")[-1],
    ):
        try:
            if path.is_file():
                return Tensor(mapped(path), typed=False, file_name=path.name)
        except (OSError, ValueError):
            continue
    notes.append(f"The size of {name} was not checked: the file is not here.")
    return None


def _file_size(config: tidl.Config, raw: Tensor, notes: list[str]) -> Iterator[Finding]:
    entries = config.inputs()
    if any(None in entry.shape for entry in entries):
        notes.append(
            "The raw file's size was not checked: the config leaves the shape to the model."
        )
        return
    frame = sum(
        math.prod(n or 0 for n in entry.shape) * np.dtype(entry.file_dtype).itemsize
        for entry in entries
    )
    frames = int(config.number("numFrames", -1))
    size, needed = raw.values.size, frame * max(frames, 1)
    sizes = f"{raw.file_name or 'The raw file'} has {size:,} bytes, and the config reads {needed:,}"
    evidence: dict[str, Any] = {"keys": ["inData"], "bytes": size, "expected_bytes": needed}
    fix = "Write it with: edgekit encode SOURCE OUT --config CONFIG"
    if size > needed and entries[0].file_dtype != "float32" and holds_floats(raw.values, 4):
        yield _finding(
            f"{sizes}; it holds float32.", f"rawDataInElementType = 6\nOr: {fix}", **evidence
        )
    elif size < needed:
        yield _finding(f"{sizes}; the rest is filled with zeros.", fix, **evidence)
    elif size % frame:
        yield _finding(f"{sizes}; a header, padding or another shape is likely.", fix, **evidence)
    elif size > needed and frames > 0:
        yield _finding(
            f"{sizes}; it has more frames, channels or bytes a value.", fix, "possible", **evidence
        )


def _against_input(config: tidl.Config, tensor: Tensor) -> Iterator[Finding]:
    """Encode the input as the config says, and see what is lost."""
    if tensor.known is not None:  # The printed values stand in for the rest.
        entry = config.inputs()[0]
        shape = (
            [n or 1 for n in entry.shape] if math.prod(n or 1 for n in entry.shape) < 2**26 else [1]
        )
        tensor = Tensor(np.resize(tensor.values[tensor.known], shape))
    try:
        encoded = encode(tensor, config=config)
    except InputError as error:
        yield _finding(
            f"The input does not fit the config: {error}.", "Correct the one or the other.", keys=[]
        )
        return
    for loss in encoded.findings:
        low, high = encoded.facts["range"]
        dtype = encoded.facts["dtype"]
        factor, zero_point = fitting(low, high, dtype)
        missing = not config.settings.keys() & {"inQuantFactor", "inTensorScale"}
        cause = f"inQuantFactor {'is missing' if missing else 'does not suit the input'}. {loss.summary}"
        fix = f"inQuantFactor = {factor:.7g}" + (
            f"\ninZeroPoint = {zero_point}" if zero_point else ""
        )
        yield _finding(cause, fix, keys=["inQuantFactor"], quant_factor=factor, **loss.evidence)
