"""Damage to a run of frames, written apart from the code that looks for it."""

import numpy as np


def drop(frames, lost):
    return np.delete(frames, list(lost), axis=0)


def tear(frames, frame, written):
    """`frame` is read when only its first `written` values have replaced the frame before."""
    damaged = frames.copy()
    damaged.reshape(len(frames), -1)[frame, written:] = frames[frame - 1].reshape(-1)[written:]
    return damaged


def stale_lines(tensor, lines, line_bytes=64, earlier=None):
    """The numbered cache lines still hold the `earlier` tensor's bytes, or zeros."""
    damaged = np.array(tensor, order="C")
    old = np.zeros_like(damaged) if earlier is None else np.array(earlier, damaged.dtype, order="C")
    for line in lines:
        span = slice(line * line_bytes, (line + 1) * line_bytes)
        damaged.reshape(-1).view(np.uint8)[span] = old.reshape(-1).view(np.uint8)[span]
    return damaged
