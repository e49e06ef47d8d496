"""Make a log readable: cut a long one down to the parts that matter, and undo its dressing."""

import html
import re
import string
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from edgekit import progress
from edgekit.evidence.logcat import strip_prefixes

READ_WHOLE = 2**18
"""Logs of up to this many characters are read in full."""

_BLOCK = 2**14
_BLOCKS_PER_CLUE = 8
_MOST_REMEMBERED = 2**16
_VARYING = string.hexdigits.encode() + b" -"
_TO_WORDS = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters else byte if byte > 127 else 32
    for byte in range(256)
)
_TO_LINES_OF_WORDS = _TO_WORDS[:10] + b"\n" + _TO_WORDS[11:]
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
    vocabulary = frozenset().union(*wanted)
    clues_in = lru_cache(_MOST_REMEMBERED)(lambda known: list(filter(known.issuperset, wanted)))
    starts = [0, *(_line_end(text, at) for at in range(_BLOCK, len(text), _BLOCK)), len(text)]
    blocks = [slice(*ends) for ends in pairwise(starts)]
    seen: set[bytes] = set()
    kept: set[int] = set()
    for index in progress.track(range(len(blocks)), "Reading the log"):
        lines = map(bytes.split, _new_lines(text[blocks[index]], seen))
        telling = set(map(vocabulary.intersection, lines))
        if met := {clue for known in telling for clue in clues_in(known) if clue in wanted}:
            kept |= {max(index - 1, 0), index, min(index + 1, len(blocks) - 1)}
            wanted -= Counter(met)
    return "".join(text[blocks[index]] for index in sorted(kept))


def _line_end(text: str, at: int) -> int:
    return text.find("\n", at, at + _BLOCK // 2) + 1 or at


def _new_lines(block: str, seen: set[bytes]) -> list[bytes]:
    raw = (_COLOUR.sub("", block) if "\x1b" in block else block).encode(errors="replace")
    shapes = raw.translate(None, _VARYING).split(b"\n")
    if seen.issuperset(shapes):
        return []
    lines = raw.translate(_TO_LINES_OF_WORDS).split(b"\n")
    new = [line for shape, line in zip(shapes, lines, strict=True) if shape not in seen]
    if len(seen) > _MOST_REMEMBERED:
        seen.clear()
    seen.update(shapes)
    return new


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
    return line[:6] == before[:6] or strip_prefixes(line).strip() != line.strip()
