"""What every tool returns, and the error that every tool raises for bad input."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from os import PathLike

    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

Verdict = Literal["clean", "fault", "unexplained"]
Certainty = Literal["proven", "likely", "possible"]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class InputError(ValueError):
    """The input cannot be used. The message is one line that names the cause."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows instead of a traceback through the package."""
        return [f"{type(self).__name__}: {printable(str(self))}"]


@dataclass(frozen=True)
class Finding:
    """One cause. `proven` means that applying it to the good data reproduced the bad data."""

    kind: str
    certainty: Certainty
    summary: str
    evidence: dict[str, Any] = field(default_factory=dict)
    fix: str = ""

    def headline(self) -> str:
        """The summary's first sentence."""
        return self.summary.split(". ")[0].removesuffix(".") + "."

    def known(self) -> dict[str, Any]:
        return {key: value for key, value in self.evidence.items() if value is not None}


@dataclass(frozen=True)
class Images:
    """Two-dimensional arrays to show side by side, keyed by title."""

    panels: Mapping[str, NDArray[Any]]
    x_label: str = "column"
    y_label: str = "row"


@dataclass(frozen=True)
class Curves:
    """Series against their index (or `x`), with the positions in `marked` singled out."""

    series: Mapping[str, ArrayLike]
    x_label: str
    y_label: str
    x: ArrayLike | None = None
    marked: Sequence[float] = ()
    logarithmic: bool = False


Picture = Images | Curves


@dataclass(kw_only=True, repr=False, eq=False)
class Report:
    """A verdict and its findings, most important first."""

    tool: str
    verdict: Verdict
    summary: str
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was not checked, or the next experiment."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Measurements that belong to no one finding."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """One row per layer, frame or candidate."""
    sources: dict[str, Any] = field(default_factory=dict)
    """The arguments as they were given, for the checksums of a saved page."""
    pictures: Callable[[], Sequence[Picture]] = tuple
    """Called only when the report is drawn."""

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows)

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data: NaN and infinity become None."""
        return {
            "tool": self.tool,
            "verdict": self.verdict,
            "summary": self.summary,
            "findings": [plain(vars(finding)) for finding in self.findings],
            "notes": list(self.notes),
            "facts": plain(self.facts),
            "rows": plain(self.rows),
        }

    def to_html(self) -> str:
        """One self-contained page with pictures, versions and input checksums."""
        from edgekit.ui.page import page

        return page([self])

    def save_html(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        from edgekit.files import write_new

        write_new(path, self.to_html().encode(errors="replace"), overwrite=overwrite)

    def beyond_summary(self, finding: Finding) -> str:
        """What follows a finding's name: whatever the summary has not just said."""
        rest = finding.summary.removeprefix(self.summary).strip()
        return rest and f": {rest}"

    def __repr__(self) -> str:
        lines = [f"{self.verdict.upper()}: {self.summary}"]
        for number, finding in enumerate(self.findings, 1):
            lines += [
                "",
                f"{number}. {finding.kind} ({finding.certainty}){self.beyond_summary(finding)}",
            ]
            lines += [f"   {key}: {brief(value)}" for key, value in finding.known().items()]
            if finding.fix:
                lines.append("   fix: " + finding.fix.replace("\n", "\n        "))
        if self.notes:
            lines += ["", *self.notes]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        from edgekit.ui.page import fragment

        return fragment(self)


def plain(value: Any) -> Any:
    """`value` in types that strict JSON holds."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def brief(value: Any, most: int = 12) -> str:
    """A piece of evidence in one short line."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        rest = f", ... {len(value):,} in all" if len(value) > most else ""
        return "[" + ", ".join(brief(item) for item in value[:most]) + rest + "]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def printable(text: str) -> str:
    """Spell out control characters, so that a name or log line cannot drive a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
