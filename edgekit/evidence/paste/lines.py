"""Tell the values on one line of a paste from its labels and prose."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from edgekit.evidence.paste.printed import ARRAY, GAP, NUMBER, split
from edgekit.progress import pulse

SHAPE_WORD = r"(?i:shape|dims?|dimensions?|size|形状|维度)"

_WORD = rf"(?:{NUMBER}(?![A-Za-z_%/\d]|[-+.]\S| *[:=]|\](?: *[:=\[]| +[-+\d]))|\.\.\.)"
_RUN = re.compile(rf"{ARRAY}|(?<![A-Za-z_\d.#/+-])(?<!\w\[){_WORD}(?:[ \t,;|]++{_WORD})*+")
_LENGTHS = r"(\d++(?:[ ,x*]++\d++){1,7})"
_SHAPE = re.compile(rf"(?:{SHAPE_WORD}[ :=(\[]++|\w\[(?=\d+,)){_LENGTHS}[ ,)\]:]*$")
_RULE = re.compile(r"\s*(?:[-=_*|:]\s*){3,}|(?i:\W*(?:data\W+)?batch\W*\d+\W*)")
_ENDED = re.compile(r"[ \t,;|]*+(?:$|[^\x00-\x7f]|[()\]}])")
_NEXT_LABEL = re.compile(r"[ \t,;|]++(?:[\w\[][\w\[\] ]{0,40}[:=]|[A-Za-z]{1,20} -?\d++\.\d)")
_DECIMAL_COMMAS = re.compile(r"-?\d(?:,\d{4,}|\d*+,\d++(?:[ ;\t]++-?\d++,\d++)++)")
_INDEX_END = re.compile(r"[\])] *[:=]")
_SHORT_LABEL = re.compile(r"(?:[\w\[\](),.]{1,40}+ ?){1,4}+ *(?:[:=]|->)?")
_FIRST_WORD = re.compile(r"[-+]?\.?\d")
_MISSING = re.compile(r"(?i)#?n/?a|null|none|#[a-z/\d]+[!?]").fullmatch
_IS_WORD = re.compile(rf"{NUMBER}|\.\.\.").fullmatch
_DIGITS_ALIKE = str.maketrans("123456789", "000000000")


class Part(NamedTuple):
    """`line[label:start]` is the label of `line[start:end]`."""

    kind: Literal["value", "values", "array", "shape", "blank", "rule", "prose", "damaged"]
    label: int = 0
    start: int = 0
    end: int = 0
    key: str = ""
    """The label with its numbers masked, so that out[0] and out[1] are alike; or the damage."""


def parts_by_line(lines: list[str]) -> list[list[Part]]:
    """What each line holds. A long log has few kinds of line once its digits are made alike."""
    forms = "\n".join(lines).translate(_DIGITS_ALIKE).split("\n")
    parts = {form: _parts(form, set()) for form in dict.fromkeys(forms)}
    # "out 0" reads like a heading, but beside "out 0.5" it is a value.
    labels = {
        re.sub(r"\d+", "#", form[part.label : part.start])
        for form, found in parts.items()
        for part in found
        if part.kind in ("value", "values") and part.key
    }
    if labels:
        parts |= {form: _parts(form, labels) for form in parts if parts[form][0].kind == "prose"}
    return [parts[form] for form in forms]


def _parts(line: str, labels: set[str]) -> list[Part]:
    pulse()
    if not line.strip(" \t,;"):
        return [Part("blank")]
    if len(line) < 400:
        if _RULE.fullmatch(line):
            return [Part("rule")]
        if (shape := _SHAPE.search(line)) and ARRAY not in line:
            return [Part("shape", 0, *shape.span(1))]
    parts: list[Part] = []
    label = 0
    for run in _RUN.finditer(line):
        before = line[max(label, run.start() - 200) : run.start()]
        familiar = re.sub(r"\d+", "#", before) in labels and _ENDED.match(line, run.end())
        if run[0] == ARRAY or familiar or _is_data(run, before):
            parts.append(_part(run, before))
            label = run.end()
    whole = len(parts) == 1 and not (parts[0].key or line[label:].strip(" \t,;|"))
    if ARRAY not in line and not whole and _is_damaged(line):
        return [Part("damaged", key="has something that is not a number")]
    return parts or [Part("prose", 0, len(line), key=_masked(line[:200]))]


def _part(run: re.Match[str], before: str) -> Part:
    place = run.start() - len(before), *run.span(), _masked(before)
    if run[0] == ARRAY:
        return Part("array", *place)
    if re.search(r"[,;] *[,;]", run[0]):
        return Part("damaged", key="has an empty field")
    if before and _DECIMAL_COMMAS.fullmatch(run[0]):
        return Part("damaged", key="seems to have decimal commas; use points")
    return Part("values" if re.search(r"[ \t,;|]", run[0]) else "value", *place)


def _masked(label: str) -> str:
    return re.sub(r"\d+", "#", label).strip(" \t,;|:=([{}])'")


def _is_data(run: re.Match[str], before: str) -> bool:
    """Whether numbers are values, rather than a count, a version or a time in a sentence."""
    count = len(split(run[0][:200]))
    fractional = bool(re.search(r"\d\.|\.\d", run[0][:200]))
    label = before.strip(" \t,;|[({")
    ended = bool(_ENDED.match(run.string, run.end()))
    if _INDEX_END.match(run.string, run.end()):
        return False
    if not label:
        return ended or count > 1
    if count > 2 or (fractional and count > 1):
        return True
    ended = ended or bool(_NEXT_LABEL.match(run.string, run.end()))
    if run[0] == GAP or not label.endswith((":", "=", "->", "]")):
        return fractional and ended and bool(_SHORT_LABEL.fullmatch(label))
    return ended and (fractional or bool(_SHORT_LABEL.fullmatch(label)))


def _is_damaged(line: str) -> bool:
    """Whether a row of numbers has something else among them."""
    labelled = re.search(r"[:=]", line)
    words = split(re.sub(r"[\])}]", " ", line[max(map(line.rfind, ":=")) + 1 :]))
    if (len(words) == 1 or any(map(_IS_WORD, words[:2]))) and any(map(_MISSING, words)):
        return not labelled
    if not words or not _FIRST_WORD.match(words[0]) or not line.isascii():
        return False
    numbers = next((n for n, word in enumerate(words) if not _IS_WORD(word)), len(words))
    strays = [word for word in words[numbers:] if _FIRST_WORD.match(word)]
    if len(words) == 1:
        return bool(strays and not labelled and "." in words[0])
    mostly_numbers = numbers + len(strays) > max(len(words) / 2, 3 if labelled else 0)
    return bool(strays) and mostly_numbers and "*" not in words
