"""Read the evidence, choose what to compare it with, and write the report."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.diagnose.audit import findings, repeats
from edgekit.diagnose.audit.findings import counted
from edgekit.diagnose.audit.judge import Judgement, judge
from edgekit.diagnose.audit.run import Indices, Run, paired
from edgekit.diagnose.audit.timing import changes
from edgekit.diagnose.rates import clean_runs_needed, rate_interval
from edgekit.evidence.frames import Frames, read_frames
from edgekit.evidence.sources import parse_shape
from edgekit.report import Certainty, Curves, InputError, Report, brief

_MOST_ROWS = 1000
_MOST_JITTER = 0.05


@dataclass(kw_only=True, repr=False, eq=False)
class AuditReport(Report):
    bad_frames: list[int] = field(default_factory=list)
    """Positions in the observed run, from 0."""
    run: Run
    compared: bool = True

    def frame(self, index: int) -> tuple[NDArray[Any] | None, NDArray[Any]]:
        """The frame that was expected at this position, if known, and the one observed."""
        run = self.run
        observed = run.observed[index].reshape(run.shape)
        if (run.scale, run.zero_point) != (1, 0):
            observed = (observed.astype(np.float32) - run.zero_point) * run.scale
        if not self.compared or index >= len(run.rows):
            return None, observed
        return run.table[run.rows[index]].reshape(run.shape), observed


def audit(
    observed: Any, expected: Any = None, inputs: Any = None, shape: Any = None, dtype: Any = None
) -> AuditReport:
    """Find lag, frozen, dropped and torn frames, stale cache lines and nondeterminism.

    `expected` is the right output for each frame, or one for all. Without it, `inputs` that
    repeat serve instead. `shape` (of one frame) and `dtype` describe raw files.
    """
    seen, wanted = _read_outputs(observed, expected, parse_shape(shape), dtype)
    count = len(seen.values)
    labels = _input_labels(seen, inputs, count if wanted is None else len(wanted))
    itemsize = 4 if seen.printed else seen.values.itemsize
    if wanted is not None:
        rows = np.arange(len(wanted)) if len(wanted) > 1 else np.zeros(count, int)
        labels = rows if len(wanted) == 1 and labels is None else labels
        result = judge(paired(seen.values, wanted, rows), itemsize, np.ones(count, bool))
        report = _report(result, itemsize, labels, has_truth=True)
    elif labels is not None and len(np.unique(labels)) < count:
        rows = repeats.usual_outputs(seen.values, labels)[labels]
        others = ~np.isin(np.arange(count), rows)
        result = judge(paired(seen.values, seen.values, rows), itemsize, others)
        report = _report(result, itemsize, labels, has_truth=False)
    else:
        report = AuditReport(
            tool="audit",
            verdict="unexplained",
            summary="No input repeats and no output is expected, so little could be checked.",
            notes=["Give the expected outputs, or run some inputs twice with others between."],
            run=paired(seen.values, seen.values, np.arange(count)),
            compared=False,
        )
    if wanted is None and not report.findings:
        _look_for_freeze(report, labels)
    report.sources = {"observed": observed, "expected": expected, "inputs": inputs}
    return _concluded(report)


def _read_outputs(
    observed: Any, expected: Any, shape: tuple[int, ...] | None, dtype: Any
) -> tuple[Frames, NDArray[Any] | None]:
    """Whichever of the two has a shape or a type lends it to the other."""
    seen = read_frames(observed, shape, dtype)
    wanted = None if expected is None else read_frames(expected)
    if wanted and not wanted.typed:
        same_bytes = wanted.values.size == seen.values.nbytes and seen.typed
        wanted = read_frames(expected, shape, seen.values.dtype if same_bytes else "float32")
    if not seen.typed:
        seen = read_frames(observed, shape, _only_type(seen, wanted))
    if wanted is None:
        return seen, None
    ours, theirs = seen.values, wanted.values
    if ours[0].size != theirs[0].size or theirs.ndim == ours.ndim - 1 > 1:
        if theirs.size == ours[0].size:
            theirs = theirs[None]
        elif ours.ndim == 1 and ours.size % theirs[0].size == 0:
            ours = ours.reshape(-1, *theirs.shape[1:])
        elif ours.size == theirs.size and ours.ndim > 1 and wanted.printed:
            theirs = theirs.reshape(ours.shape)
        elif theirs.ndim == 1 and theirs.size % ours[0].size == 0:
            theirs = theirs.reshape(-1, *ours.shape[1:])
        elif ours[0].size != theirs[0].size:
            sizes = f"{ours.shape[1:]}, but an expected one has {theirs.shape[1:]}"
            raise InputError(f"an observed frame has shape {sizes}")
    return replace(seen, values=ours), theirs


def _only_type(seen: Frames, wanted: Frames | None) -> str:
    """The element type of raw frames, where their size and content leave one choice."""
    if wanted is not None:
        ratio = seen.values.size / wanted.values.size
        if seen.values.ndim > 1:
            ratio = seen.values[0].size / wanted.values[0].size
        if round(ratio) == 1:
            # Read with the wrong sign, codes jump between the two ends of their range.
            codes = seen.values.ravel()[: 2**20]
            return "int8" if codes.view(np.int8).std() < codes.std() else "uint8"
        if round(ratio) in (2, 4, 8):
            return f"float{8 * round(ratio)}"
    raise InputError("raw frames need a dtype, and a shape if they are all in one file")


def _input_labels(seen: Frames, inputs: Any, count: int) -> Indices | None:
    if inputs is None:
        logged = seen.inputs
        return repeats.labels(logged) if logged is not None and len(logged) == count else None
    given = read_frames(inputs)
    values = given.values if given.inputs is None else given.inputs
    count = len(seen.values) if count == 1 else count
    if values.ndim == 1 and not given.typed and values.size % count == 0:
        values = values.reshape(count, -1)
    if len(values) != count:
        raise InputError(f"there are {counted(len(values), 'input')} for {counted(count)}")
    return repeats.labels(values)


def _report(
    result: Judgement, itemsize: int, labels: Indices | None, *, has_truth: bool
) -> AuditReport:
    run, timing = result.run, result.timing
    frames = np.arange(len(run.observed))
    relative = np.sqrt(result.errors[:, 0] / result.signal[0])
    report = AuditReport(tool="audit", verdict="clean", summary="", run=run)
    report.facts = {"noise": result.relative_noise}
    if (run.scale, run.zero_point) != (1, 0):
        report.facts |= {"scale": run.scale, "zero_point": run.zero_point}
    report.pictures = lambda: _pictures(result, report.bad_frames)
    if not (result.matches and (has_truth or result.relative_noise < _MOST_JITTER)):
        return _unmatched(report, result, has_truth)

    rounding = max(1e-3**2 * result.signal[0], _step(run) ** 2 * run.size / 8)
    is_exact = has_truth and result.typical[0] <= rounding and run.observed.size >= 16
    certainty: Certainty = "proven" if is_exact else "likely"
    shown = timing.wanted.take(timing.due, axis=0, mode="clip")
    stuck = repeats.stuck(run, changes(shown)) & has_truth
    report.findings = [
        *findings.of_timing(result, certainty),
        *findings.of_whole_frames(result, certainty, stuck),
        *findings.of_damage(result, certainty, itemsize),
    ]
    odd = np.array(sorted([*result.unexplained, *([] if has_truth else result.mends)]), int)
    unexplained = set(result.unexplained)
    if labels is not None:
        inputs = labels.take(timing.due, mode="clip")
        if (varying := odd[np.isin(inputs[odd], np.delete(inputs, odd))]).size:
            summary = f"{counted(len(varying))} differed from other runs of the same input."
            report.findings.append(findings.finding("nondeterminism", "proven", summary, varying))
            unexplained -= set(varying.tolist())
    if unexplained:
        report.verdict, report.bad_frames = "unexplained", sorted(unexplained)
        report.summary = f"{counted(len(unexplained))} differed in no known way."
        report.notes.append(
            f"No known fault fits frames {brief(report.bad_frames)}. Try "
            f"explain(*report.frame({report.bad_frames[0]})), and run that input again."
        )
    _note_blind_spots(report, result, has_truth)
    kinds = {
        frame: found.kind
        for found in report.findings
        for frame in found.evidence.get("seen_at", found.evidence["bad_frames"])
    } | dict.fromkeys(unexplained, "unexplained")
    report.rows = [
        {"frame": at, "kind": kinds[at], "source": result.sources[at], "error": relative[at]}
        for at in sorted(kinds)[:_MOST_ROWS]
    ]
    report.facts["compared_frames"] = int((timing.due[frames] < len(run.rows)).sum())
    return report


def _step(run: Run) -> float:
    """The size of one integer code."""
    return run.scale / run.peak if run.observed.dtype.kind in "iu" else 0.0


def _unmatched(report: AuditReport, result: Judgement, has_truth: bool) -> AuditReport:
    """Every frame is wrong, which is a fault of tensors and not of time."""
    frames = list(range(len(result.sources)))
    if not has_truth:
        frames = np.flatnonzero(result.errors[:, 0] > 0).tolist()
        summary = f"Runs of the same input differ by {result.relative_noise:.0%} as a rule."
        report.findings = [findings.finding("nondeterminism", "proven", summary, frames)]
        return report
    report.verdict, report.bad_frames = "unexplained", frames
    report.summary = f"A typical frame is {result.relative_noise:.0%} off, at any lag."
    report.notes.append("Find what is wrong with one frame first: explain(*report.frame(0)).")
    return report


def _note_blind_spots(report: AuditReport, result: Judgement, has_truth: bool) -> None:
    due, count = result.timing.due, len(result.run.rows)
    hidden = [lag for lag in (1, 2, 3, 4) if not result.timing.could_show(lag) and lag < len(due)]
    report.facts["could_show_lag"] = len(due) > 1 and 1 not in hidden
    if not any(found.kind == "lag" for found in report.findings):
        if not report.facts["could_show_lag"]:
            report.notes.append(
                "These inputs could not have shown a lag or a frozen output: they change too "
                "little. Run clearly different inputs in an irregular order."
            )
        elif hidden:
            report.notes.append(f"The inputs cycle, so a lag of {hidden[0]} could not have shown.")
    if not has_truth:
        report.notes.append("Inputs were compared with their own repeats; a steady error passes.")
    if beyond := int((due >= count).sum()):
        if len(due) > count:
            raise InputError(f"there are {len(due):,} observed frames but {count:,} expected")
        report.notes.append(f"The last {counted(beyond)} had no expected frame to compare with.")
    elif (missing := count - max(len(due), int(due[-1]) + 1)) > 0 and len(due) < count:
        lost = sum(
            len(f.evidence["bad_frames"]) for f in report.findings if "seen_at" in f.evidence
        )
        if (missing := count - len(due) - lost) > 0:
            summary = f"The run ends {counted(missing)} before the expected one does."
            tail = range(count - missing, count)
            report.findings.append(
                findings.finding("dropped-frame", "possible", summary, tail, seen_at=[])
            )


def _look_for_freeze(report: AuditReport, labels: Indices | None) -> None:
    """Without a reference, a freeze is an output that stays to the bit while inputs change."""
    observed = report.run.observed
    change = np.ones(len(observed)) if labels is None else np.diff(labels, prepend=0) != 0
    held = repeats.stuck(report.run, change.astype(float))
    if change[1:].sum() >= 2 and not repeats.labels(observed).any():
        held[1:] = True
    report.findings += findings.of_held(held, held, "possible" if labels is None else "likely")


def _concluded(report: AuditReport) -> AuditReport:
    hit = (found.evidence.get("seen_at", found.evidence["bad_frames"]) for found in report.findings)
    report.bad_frames = sorted(set(report.bad_frames).union(*hit))
    count, bad = len(report.run.observed), len(report.bad_frames)
    if report.findings:
        report.verdict = "fault"
        report.summary = " ".join(found.summary for found in report.findings)
    if report.compared or report.findings:
        low, high = rate_interval(bad, count)
        report.facts |= {"frames": count, "rate": bad / count, "rate_interval": [low, high]}
        report.summary = report.summary or f"No fault in {counted(count)}."
        report.notes.insert(
            0,
            f"Bad frames: {bad:,} of {count:,}, a rate of {100 * bad / count:.3g}% "
            f"(95% interval {100 * low:.3g}% to {100 * high:.3g}%).",
        )
    if 0 < bad < count / 10:
        needed = clean_runs_needed(bad / count)
        report.notes.insert(1, f"After a fix, {needed:,} clean frames would exclude this rate.")
    return report


def _pictures(result: Judgement, bad_frames: list[int]) -> list[Curves]:
    frames = np.arange(len(result.sources))
    error = np.sqrt(result.timing.distance(frames, frames) / result.signal[0])
    return [
        Curves({"error": error}, "frame", "relative error", marked=bad_frames),
        Curves({"lag": frames - result.sources}, "frame", "frames late"),
    ]
