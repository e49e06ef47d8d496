"""A Report as HTML: a fragment for a notebook, or a whole page for a ticket."""

import base64
import hashlib
import html
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from edgekit.evidence.sources import as_path
from edgekit.report import Finding, InputError, Report, brief, printable
from edgekit.ui import style

_COLOURS = {"clean": style.RIGHT, "fault": style.WRONG, "unexplained": "#777777"}
_PACKAGES = ("edgekit-lab", "numpy", "onnx", "onnxruntime", "ncnn", "MNN")
_ROWS_IN_NOTEBOOK, _ROWS_ON_PAGE = 200, 5000
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>edgekit report</title>
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>body{{font:15px/1.45 system-ui,sans-serif;max-width:920px;margin:2em auto;padding:0 1em}}
table{{border-collapse:collapse}} td,th{{padding:2px 10px;text-align:left}}
tr:nth-child(even){{background:#f4f4f4}}</style></head>
<body><h1>edgekit report</h1>{body}</body></html>"""


def text(value: object) -> str:
    return html.escape(printable(str(value)))


def fragment(report: Report, most_rows: int = _ROWS_IN_NOTEBOOK, *, pictures: bool = True) -> str:
    parts = [
        f'<p style="font-size:1.15em;border-left:6px solid {_COLOURS[report.verdict]};'
        f'padding:4px 10px;margin:8px 0"><b>{report.verdict.capitalize()}.</b> '
        f"{text(report.summary)}</p>",
        *(_finding(finding, report) for finding in report.findings),
        *(f'<p style="margin:4px 0">{text(note)}</p>' for note in report.notes),
        *(_pictures(report) if pictures else ()),
    ]
    if report.rows:
        shown = report.rows[:most_rows]
        count = f"{len(shown):,} of " * (len(shown) < len(report.rows)) + f"{len(report.rows):,}"
        parts.append(f"<details><summary>Table ({count})</summary>{_table(shown)}</details>")
    look = "max-width:900px;line-height:1.45;overflow-wrap:anywhere"
    return f'<div class="mathjax_ignore" style="{look}">{"".join(parts)}</div>'


def _finding(finding: Finding, report: Report) -> str:
    evidence = "; ".join(f"{key}: {brief(value)}" for key, value in finding.known().items())
    block = "white-space:pre-wrap;word-break:normal;background:rgba(128,128,128,0.12);padding:6px"
    fix = f'<pre style="{block};margin:4px 0">{text(finding.fix)}</pre>' if finding.fix else ""
    return (
        f'<div style="margin:8px 0 8px 16px"><b>{text(finding.kind)}</b> '
        f"({text(finding.certainty)}){text(report.beyond_summary(finding))}"
        f'<div style="opacity:0.75;font-size:0.9em">{text(evidence)}</div>{fix}</div>'
    )


def _pictures(report: Report) -> Iterator[str]:
    for picture in report.pictures():
        from edgekit.ui.pictures import drawn

        png, description = drawn(picture)
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        yield f'<img style="max-width:100%" alt="{text(description)}" src="{source}">'


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))

    def line(tag: str, cells: Iterable[Any]) -> str:
        shown = ("" if cell is None else text(brief(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in shown) + "</tr>"

    body = "".join(line("td", map(row.get, columns)) for row in rows)
    return f"<table>{line('th', columns)}{body}</table>"


def page(reports: Sequence[Report]) -> str:
    parts = []
    for report in reports:
        parts += [f"<h2>{text(report.tool)}</h2>", fragment(report, _ROWS_ON_PAGE)]
        if inputs := [row for item in report.sources.items() for row in _checksums(*item)]:
            parts += ["<h3>Inputs</h3>", _table(inputs)]
    versions = {"Python": platform.python_version(), "platform": platform.platform()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    rows = [{"software": name, "version": version} for name, version in versions.items()]
    return _PAGE.format(body="".join([*parts, "<h2>Versions</h2>", _table(rows)]))


def _checksums(role: str, source: Any) -> Iterator[dict[str, str]]:
    """Files are named without their folders, which would say too much on a public ticket."""
    if isinstance(source, Mapping):
        for name, item in source.items():
            yield from _checksums(f"{role}: {name}", item)
    elif isinstance(source, list | tuple) and all(isinstance(s, str | Path) for s in source):
        for item in source:
            yield from _checksums(role, item)
    elif source is not None:
        path = _file_in(source)
        what, digest = (path.name, _hash_files(path)) if path else _hash_memory(source)
        yield {"input": role, "what": what, "SHA-256": digest}


def _file_in(source: Any) -> Path | None:
    """The file in FILE, NAME=FILE or FILE:NAME."""
    spellings = [source]
    if isinstance(source, str) and "\n" not in source:
        spellings += [source.partition("=")[2], source.rpartition(":")[0]]
    for spelling in spellings:
        with suppress(InputError):
            if path := as_path(spelling):
                return path
    return None


def _hash_files(path: Path) -> str:
    """A file's own checksum, or the checksum of a folder's checksums in order of name."""
    if path.is_dir():
        digests = "".join(_hash_files(file) for file in sorted(path.rglob("*")) if file.is_file())
        return hashlib.sha256(digests.encode()).hexdigest()
    if not path.is_file():
        return "not kept"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_memory(source: Any) -> tuple[str, str]:
    import numpy as np

    if isinstance(source, str):
        if source == "-":
            return "standard input", "not kept"
        what, content = "pasted text", source.encode(errors="replace")
    elif isinstance(source, bytes | bytearray | memoryview):
        what, content = f"{len(source):,} bytes", bytes(source)
    elif hasattr(source, "SerializeToString"):
        what, content = "ONNX model", source.SerializeToString()
    elif isinstance(source, list | tuple):
        digests = "".join(_hash_memory(item)[1] for item in source)
        what, content = f"list of {len(source):,}", digests.encode()
    else:
        array = np.asarray(source.values if hasattr(source, "typed") else source)
        what, content = f"{array.dtype.name} array {array.shape}", array.tobytes()
    return what, hashlib.sha256(content).hexdigest()
