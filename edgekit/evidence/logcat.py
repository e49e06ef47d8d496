"""Remove what logcat, a logger or a Markdown quote puts before each line."""

import re

_DATE = r"(?:\d{4}[-/])?\d\d[-/]\d\d[ T]"
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_LEVEL = r"[VDIWEFA]"
_BRIEF = rf"{_LEVEL}/[^:\n]{{1,80}}:"  # E/tag ( 7299):
_AFTER_TIME = "|".join(
    [
        rf"(?:\w+ +)?\d+ +\d+ {_LEVEL} [^:\n]{{0,80}}:",  # threadtime, perhaps with a uid
        rf"(?:\d+-\d+/\S+ )?{_BRIEF}",  # older Android Studio, and `logcat -v time`
        rf"\d+-\d+ +(?:\S+ +){{1,3}}?{_LEVEL}(?: |$)",  # newer Android Studio
        rf"(?:[^\W\d]\S*+ +){{0,2}}?{_LEVEL}  ",  # the same, with columns hidden
    ]
)
_PREFIX = (
    r"(?:[ \t]*(?:> ?)+)?"
    rf"(?:[ \t]*(?:(?:{_DATE})?{_TIME}:? +(?:{_AFTER_TIME})?|{_BRIEF}|\[(?:{_DATE})?{_TIME}\]) ?)?"
)
# Starting with a literal lets the search skip from line to line.
_AFTER_NEWLINE = re.compile(rf"\n(?=[ \t]*(?:[>\[]|{_LEVEL}/|\d+[-/:])){_PREFIX}", re.MULTILINE)


def strip_prefixes(text: str) -> str:
    """Line numbers are kept."""
    return _AFTER_NEWLINE.sub("\n", "\n" + text)[1:]
