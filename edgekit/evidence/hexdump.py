"""Bytes from a hex dump: xxd, hexdump, od, a debugger's memory window, or bare hex words."""

from __future__ import annotations

import re
from itertools import pairwise

import numpy as np

from edgekit.evidence.tensor import Tensor
from edgekit.report import InputError

MOST_BYTES = 2**28
_ADDRESSED = re.compile(
    r"(?im)^[ \t]*+(?:(\*)$|(?:0x)?([\da-f]{6,16})(?: <[^>\n]*>)?(?:$|(:?)[ \t]++"
    r"((?:0x)?[\da-f]{2,16}\b.*)))"
)
_ROW = re.compile(
    r"(?im)^(?:[^\n:=]*[:=])?[ \t\[{(]*+((?:(?:0x)?[\da-f]{2,16}\b[ \t,]*+)++)[\]}); ]*$"
)
_HINT = re.compile(
    r"(?im)0x[\da-f]|(?<![\w.+-])(?:0\d|\d[a-f]|[a-f][\da-f])[\da-f]*+(?![\w.:,/+-])"
)
_WORD = re.compile(r"(?i)(?:0x)?([\da-f]+)")
_LOOK_AHEAD = 4096


def read_hex(text: str) -> Tensor | None:
    """The dumped bytes, or None if `text` is not a hex dump."""
    head = text[:_LOOK_AHEAD]
    if not _HINT.search(head) or re.search(r"(?m)(?:^|[\[ \t,])-?\d+\.\d+[\s,]+-?\d+\.\d", head):
        return None
    lines = _ADDRESSED.findall(text)
    first = next((line for line in lines if line[3]), None)
    if first and (first[2] or len(first[1]) != len(_words(first[3])[0])) and _is_hex(first[1:]):
        return _tensor(_joined(lines), 1)
    words = " ".join(_ROW.findall(text)).replace(",", " ").split()
    if not words or not _is_hex(words) or re.search(r"(?m)^[\s\[]*-?\d+\.\d", head):
        return None
    digits = [word.lower().removeprefix("0x") for word in words]
    width = max(map(len, digits))
    prefixed = all(word[:2].lower() == "0x" for word in words)
    if width not in (2, 4, 8, 16) or not (prefixed or min(map(len, digits)) == width):
        return None
    if len(words) == 1 and words[0] != text.strip():
        return None  # An address in a sentence.
    return _tensor(_little_endian([word.zfill(width) for word in digits]), width // 2)


def _is_hex(words: list[str] | tuple[str, ...]) -> bool:
    """Decimal prints have no leading zeros, and no letter but an exponent's."""
    return bool(re.search(r"(?i)\b0[\dx]|[a-df]|\be|e\b", " ".join(words[:_LOOK_AHEAD])))


def _tensor(data: bytes, width: int) -> Tensor:
    return Tensor(np.frombuffer(data, np.uint8), typed=False, shaped=False, word_bytes=width)


def _little_endian(words: list[str]) -> bytes:
    return bytes.fromhex("".join(reversed(words)))[::-1]


def _words(row: str) -> list[str]:
    """The hex words of a row, up to its column of characters."""
    columns = re.split(r" {2,}", row.split("|")[0].strip(), maxsplit=2)
    halves = len(columns) > 1 and len(columns[0]) == 23 and "|" in row  # hexdump -C
    if halves or (len(columns) > 1 and re.fullmatch(r"(?i)(?:[\da-f]{2} )+[\da-f]{2}", columns[1])):
        columns[0] += " " + columns[1]
    words: list[str] = []
    for word in re.split(
        r"[\s,]+|(?<=\w)-(?=\w\w )",
        row if columns[0].count(" ") < 1 and "0x" in row else columns[0],
    ):
        digits = _WORD.fullmatch(word)
        if not digits or len(digits[1]) % 2 or (words and len(digits[1]) > len(words[0])):
            break
        words.append(digits[1])
    return words or [""]


def _joined(lines: list[tuple[str, str, str, str]]) -> bytes:
    """The rows' bytes, checked against their addresses. A "*" repeats the row before it."""
    rows: list[tuple[str, bytes, bool]] = []
    for star, address, colon, row in lines:
        if star and rows:
            rows[-1] = (*rows[-1][:2], True)
        elif address:
            words = _words(row)
            in_order = colon and "0x" not in row and len(words[0]) <= 4  # xxd
            rows.append(
                (
                    address,
                    bytes.fromhex("".join(words)) if in_order else _little_endian(words),
                    False,
                )
            )
    for base in (16, 8):
        if (data := _contiguous(rows, base)) is not None:
            return data
    raise InputError("the hex dump's addresses do not match its rows; a row is cut or missing")


def _contiguous(rows: list[tuple[str, bytes, bool]], base: int) -> bytes | None:
    if base == 8 and not all(re.fullmatch("[0-7]+", row[0]) for row in rows):
        return None
    data = bytearray()
    for (address, row, repeated), (following, rest, _) in pairwise(rows):
        step = int(following, base) - int(address, base)
        if len(data) + step > MOST_BYTES:
            raise InputError(f"the hex dump spans more than {MOST_BYTES >> 20} MB")
        if repeated and row and step > 0 and step % len(row) == 0:
            row *= step // len(row)
        if step != len(row) and (rest or step != len(row) - 1):  # hexdump pads an odd last byte.
            return None
        data += row[:step]
    return bytes(data + rows[-1][1])
