"""Make a log readable: cut a long one down to the parts that matter, and undo its dressing."""

import html
import re
import string
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from edgekit import progress
from edgekit.evidence.logcat import strip_prefix, strip_prefixes

READ_WHOLE = 2**18
"""Logs of up to this many characters are read in full."""

Clue = frozenset[bytes]

_BLOCK = 2**14
_BLOCKS_PER_CLUE = 8
_VARYING = string.hexdigits.encode() + b" -"
_TO_WORDS = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters else byte if byte > 127 else 32
    for byte in range(256)
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def words(text: str) -> list[bytes]:
    return text.encode(errors="replace").translate(_TO_WORDS).split()


def excerpt(text: str, clues: Iterable[str]) -> str:
    """The blocks of a long log in which a line has all the words of a clue, and their neighbours.

    Most lines of a long log repeat earlier ones but for their numbers, and are skipped cheaply.
    """
    if len(text) <= READ_WHOLE:
        return text
    wanted = Counter({frozenset(words(clue)): _BLOCKS_PER_CLUE for clue in clues})
    starts = [0, *(_line_end(text, at) for at in range(_BLOCK, len(text), _BLOCK)), len(text)]
    blocks = list(pairwise(starts))
    seen: set[bytes] = set()
    kept: set[int] = set()
    for index in progress.track(range(len(blocks)), "Reading the log"):
        start, end = blocks[index]
        if met := _clues_in(_new_lines(text[start:end], seen), wanted):
            kept |= {max(index - 1, 0), index, min(index + 1, len(blocks) - 1)}
            wanted -= Counter(met)
    return "".join(text[slice(*blocks[index])] for index in sorted(kept))


def _line_end(text: str, at: int) -> int:
    return text.find("\n", at, at + _BLOCK // 2) + 1 or at


def _new_lines(block: str, seen: set[bytes]) -> list[bytes]:
    raw = _COLOUR.sub("", block).encode(errors="replace")
    shapes = raw.translate(None, _VARYING).split(b"\n")
    new = set(shapes) - seen
    seen.update(new)
    lines = dict(zip(shapes, raw.split(b"\n"), strict=True)) if new else {}
    return [lines[shape].translate(_TO_WORDS) for shape in new]


def _clues_in(lines: list[bytes], clues: Iterable[Clue]) -> list[Clue]:
    vocabulary = set(b" ".join(lines).split())
    near = [clue for clue in clues if clue <= vocabulary] if lines else []
    by_line = [set(line.split()) for line in lines] if near else []
    return [clue for clue in near if any(map(clue.issubset, by_line))]


def undressed(text: str) -> str:
    """Without colours, escapes, a terminal's wrapping and line prefixes."""
    text = re.sub(r"&(?:lt|gt|quot|amp|nbsp|#39);", lambda match: html.unescape(match[0]), text)
    text = _COLOUR.sub("", text).replace("\xa0", " ").replace("’", "'")
    text = re.sub(r"(?m)^(?:> ?)+|\\(?=[_#*\[\]])", "", text)  # Markdown's quotes and escapes.
    if text.count("\\n") > text.count("\n"):  # A log inside a JSON or Python string.
        text = text.replace("\\n", "\n")
    return strip_prefixes(_rejoined(text.splitlines()))


def _rejoined(lines: list[str]) -> str:
    """Rejoin the lines that a terminal cut at its width, which several different lines reach."""
    width = max(map(len, lines), default=0)
    cut = {
        index
        for index, (line, following) in enumerate(pairwise(lines))
        if len(line) == width >= 40 and not _starts_record(following, line)
    }
    # Wrapping between words leaves most lines a little short of the width.
    nearly = sum(width - 8 <= len(line) < width for line in lines)
    if len({tuple(words(lines[index])) for index in cut}) < 2 or nearly > len(cut):
        cut.clear()
    return "".join(line if index in cut else line + "\n" for index, line in enumerate(lines))


def _starts_record(line: str, before: str) -> bool:
    return line[:6] == before[:6] or strip_prefix(line).strip() != line.strip()
