"""Name the differences that no curve explains: a missing end, stale lines, infinities."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgekit.diagnose.explain.curve import NOISE_REACH
from edgekit.diagnose.explain.lines import StaleLines, find_stale_lines
from edgekit.diagnose.explain.placement import Buffer, Placement, pair, read
from edgekit.diagnose.explain.sample import POINTS, Array, Sample, scattered
from edgekit.diagnose.explain.score import Fit
from edgekit.diagnose.explain.verify import Outcome
from edgekit.faults.values import sigmoid
from edgekit.report import Certainty, Finding

_COPY_FIX = (
    "Copy and write count * sizeof(element) bytes, not count, and wait for the run to finish:\n"
    "memcpy(dst, src, n_elems * sizeof(*src));"
)
_SYNC_FIX = (
    "Sync the buffer before the CPU reads it, and flush any memset before the run:\n"
    "rknn_mem_sync(ctx, mem, RKNN_MEMORY_SYNC_FROM_DEVICE);\n"
    "To confirm, use an uncached buffer: the damage should stop."
)
FP16_FIX = (
    "Keep this layer in float32 (ncnn: opt.use_fp16_storage = opt.use_fp16_arithmetic = false; "
    "MNN: Precision_High), or scale its input down."
)


@dataclass(frozen=True)
class _Order:
    """A numbering of the values in which damage may be contiguous."""

    name: str
    size: int
    width: int
    steps: list[int]
    position: Callable[[Array], Array]
    value: Callable[[Array], Array]
    """Padding reads as NaN, which is no evidence either way."""


class Damage:
    """`findings` name what they can; `left` holds the flat indices of the rest."""

    def __init__(self, sample: Sample, buffer: Buffer, fit: Fit, outcome: Outcome) -> None:
        self.sample, self.buffer, self.fit, self.outcome = sample, buffer, fit, outcome
        self.left = outcome.where
        self.findings: list[Finding] = []
        if outcome.overflowed:
            summary = f"{outcome.overflowed:,} values past 65,504 overflowed half precision."
            self._add("fp16-overflow", "proven", summary, FP16_FIX, count=outcome.overflowed)
        if outcome.in_tail:
            self._missing_end()
        for look in (self._foreign_end, self._stale_lines):
            for order in self._orders():
                look(order)
        self._non_finite()

    def _add(self, kind: str, certainty: Certainty, summary: str, fix: str, **more: object) -> None:
        self.findings.append(Finding(kind, certainty, summary, more, fix))

    def _has(self, kind: str) -> bool:
        return any(finding.kind == kind for finding in self.findings)

    def _missing_end(self) -> None:
        placement = self.fit.placement
        elements = self.buffer.elements(placement.storage)
        if elements.size < placement.extent:
            copied, rest = elements.size, "the buffer ends there"
            stated = self.buffer.declared and self.buffer.elements(self.buffer.declared).size
            if stated == self.sample.values.size and placement.storage.dtype != "uint8":
                return  # The right number of the wrong elements was read: no separate fault.
        else:
            fill = float(placement.storage.decode(elements[-1:])[0])
            copied, rest = self.outcome.tail_start, f"the rest are all {fill:g}"
        # Whole last channels are lost in other ways too; a half or a quarter means a miscount.
        slowest = max(step for step in (1, *placement.steps) if step < max(placement.extent, 2))
        channels = (
            slowest > 1
            and copied % slowest == 0
            and placement.extent not in (2 * copied, 4 * copied)
        )
        sure = self.outcome.in_tail >= 8 and (copied == elements.size or not channels)
        self._truncated(copied, placement.extent, rest, sure)

    def _truncated(self, copied: int, size: int, end: str, sure: bool, **more: object) -> None:
        summary = f"Only the first {copied:,} of {size:,} elements arrived; {end}."
        evidence = {"copied": copied, "fraction": copied / size, **more}
        self._add("truncated", "proven" if sure else "likely", summary, _COPY_FIX, **evidence)

    def _orders(self) -> list[_Order]:
        placement, shape = self.fit.placement, self.sample.shape
        elements = self.buffer.elements(placement.storage)
        stored = _Order(
            "buffer",
            min(elements.size, placement.extent + placement.offset),
            elements.itemsize,
            placement.steps,
            lambda flat: placement.index(np.unravel_index(flat, shape), elements.size),
            lambda index: np.where(
                placement.holds(index), placement.storage.decode(elements[index]), np.nan
            ),
        )
        source = _Order(
            "tensor before it was converted",
            self.sample.values.size,
            self.sample.values.itemsize,
            [math.prod(shape[axis + 1 :]) for axis in range(len(shape))],
            lambda flat: flat,
            lambda flat: read(self.buffer, placement, np.unravel_index(flat, shape))[0],
        )
        return [stored, source] if placement.complexity else [stored]

    def _foreign_end(self, order: _Order) -> None:
        """From some point on, the values are another tensor's, or garbage."""
        if self.left.size < 8 or self.fit.curve.activation.axis is not None:
            return
        curve, flat = self.fit.curve, self.sample.flat
        pairs = pair(self.sample, self.buffer, self.fit.placement, self.sample.places)
        predicted, observed = curve.compare(pairs, None)
        allowed = curve.rounding(predicted, curve.printing(pairs)) + 4 * curve.deviation(predicted)
        wrong = ~(np.abs(predicted - observed) <= allowed)
        # Before a constant end that is already named, look only at what that leaves.
        telling = self._orders()[0].position(flat) < self.outcome.tail_start
        telling &= wrong | (pairs.expected != 0)
        positions = order.position(flat[telling])
        if positions.size < 16:
            return
        backward = np.argsort(-positions)
        wrong, positions = wrong[telling][backward], positions[backward]
        count = int(np.cumsum(wrong - 0.3).argmax()) + 1
        if count < 8 or count > wrong.size - 4 or wrong[:count].mean() < 0.55:
            return
        error = np.abs(predicted - observed)[telling][backward][:count][wrong[:count]]
        if curve.noise and np.median(error) < 0.3 * self.fit.spread:
            return  # Only a noisier last channel.
        left = order.position(self.left)
        # The sample places the start only roughly; it is where the wrong values thin out.
        before = np.sort(np.append(left[left <= positions[count - 1]], positions[count - 1]))
        gaps = np.flatnonzero(np.diff(before) > 64)
        copied = int(before[gaps[-1] + 1 if gaps.size else 0])
        last = wrong[: max(count // 8, 4)]
        # A shift spoils the edge next to what it pushes out, too.
        shifted = self.fit.placement.shifts or self.fit.placement.offset
        shortest = max(256 / order.width, order.size / 16 if shifted else 0)
        if order.size - copied > shortest and last.mean() > 0.3:
            self.findings = [finding for finding in self.findings if finding.kind != "truncated"]
            self._truncated(
                copied, order.size, "the rest hold something else", False, rest="other data"
            )
            self.left = self.left[left < min(copied, positions[count] + 1)]

    def _stale_lines(self, order: _Order) -> None:
        if self._has("stale-lines") or self.left.size < 2 or self.fit.noise > 0.13:
            return
        curve = self.fit.curve
        positions = order.position(self.left)
        quiet = (float(np.median(curve.offset)), NOISE_REACH * curve.noise + curve.absolute)
        found = find_stale_lines(
            positions, order.value, order.size, order.width, quiet, order.steps
        )
        if found is None or self._has_another_cause(found):
            return
        count = found.lines.size
        content = "other data" if found.fill is None else f"the value {found.fill:g}"
        summary = (
            f"The damage is confined to {count:,} aligned {found.line_bytes}-byte "
            f"line{'s' * (count > 1)} of the {order.name}, holding {content}."
        )
        self._add(
            "stale-lines",
            "proven" if found.decisive and (curve.axis is None or found.fill == 0) else "likely",
            summary,
            _SYNC_FIX,
            line_bytes=found.line_bytes,
            count=count,
            byte_offsets=found.lines[:1000] * found.line_bytes,
        )
        self.left = self.left[~found.covered]

    def _has_another_cause(self, found: StaleLines) -> bool:
        curve, lines = self.fit.curve, found.lines.size
        if curve.axis is not None and lines > 12:
            # Many lines in the same few channels mean that those channels were badly fitted.
            hit = np.unravel_index(self.left[found.covered], self.sample.shape)[curve.axis]
            if np.count_nonzero(np.bincount(hit)) < min(lines, curve.gain.size) / 3:
                return True
        clipping = bool(found.fill) and found.fill in curve.limits
        bursts_of_noise = found.fill is None and self.fit.noise > 0.06
        return clipping or bursts_of_noise or found.covered.mean() < (0.3 if curve.noise else 0.7)

    def _non_finite(self) -> None:
        places = np.unravel_index(self.left, self.sample.shape)
        values = read(self.buffer, self.fit.placement, places)[0]
        if count := int((~np.isfinite(values)).sum()):
            self.findings.append(non_finite(int(np.isnan(values).sum()), count))
            self.left = self.left[np.isfinite(values)]


def sigmoid_in_part(
    sample: Sample, buffer: Buffer, placement: Placement, left: Array
) -> Finding | None:
    """A detector's head mixes boxes with scores, and only the scores have a sigmoid."""
    places = np.unravel_index(left[scattered(left.size, POINTS)], sample.shape)
    if left.size < 8:
        return None
    pairs = pair(sample, buffer, placement, places)
    x, y = pairs.expected, pairs.observed
    for missing, logits, scores in ((True, y, x), (False, x, y)):
        if np.ptp(scores) > 0.02 and np.abs(sigmoid(logits) - scores).max() < 1e-3:
            summary = f"The values that differ have one sigmoid too {'few' if missing else 'many'}."
            evidence = {"activation": "sigmoid", "missing": missing, "axis": None}
            fix = "Apply the sigmoid to those slices once, in the model or in the application."
            return Finding("activation", "likely", summary, evidence, fix)
    return None


def non_finite(nans: int, count: int) -> Finding:
    evidence = {"nan": nans, "infinite": count - nans}
    if count > nans:
        summary = f"{count:,} values are infinite or NaN, as an overflow in some layer leaves them."
        return Finding("fp16-overflow", "possible", summary, evidence, FP16_FIX)
    fix = "Run in float32: if the NaN goes, a layer overflows fp16. `edgekit locate` finds which."
    return Finding("non-finite", "likely", f"{nans:,} values are NaN.", evidence, fix)
