"""Read two byte counts that should have been equal as image shapes and element types."""

from dataclasses import dataclass
from itertools import product
from math import isqrt
from typing import Any

# Each choice has a cost: the rarer in practice, the higher.
_CHANNELS = {3: 0, 1: 1, 4: 2}
_ELEMENTS = {1: ("uint8", 0), 4: ("float32", 0), 2: ("float16", 1.5), 8: ("float64", 3)}
_COMMON_SIDES = {28, 48, 96, 112, 128, 192, 224, 256, 257, 299, 300, 320, 416, 512, 513, 640}
_FRAMES = ((240, 320), (360, 640), (384, 640), (480, 640), (720, 1280), (1080, 1920))


@dataclass(frozen=True)
class Reading:
    sides: tuple[int, int]
    channels: int
    element_bytes: int

    @property
    def cost(self) -> float:
        side = self.sides[0]
        rarity = 0 if side in _COMMON_SIDES else 1 if side % 32 == 0 else 2
        return rarity + _CHANNELS[self.channels] + _ELEMENTS[self.element_bytes][1]

    @property
    def dtype(self) -> str:
        return _ELEMENTS[self.element_bytes][0]

    def __str__(self) -> str:
        return f"{self.sides[0]} x {self.sides[1]} x {self.channels} {self.dtype}"


def readings(size: int) -> list[Reading]:
    """The square images and camera frames of this many bytes, the most usual first."""
    found = []
    for channels, element_bytes in product(_CHANNELS, _ELEMENTS):
        pixels, rest = divmod(max(size, 0), channels * element_bytes)
        side = isqrt(pixels)
        for sides in ((side, side), *_FRAMES):
            if not rest and sides[0] * sides[1] == pixels and sides[0] >= 16:
                found.append(Reading(sides, channels, element_bytes))
    return sorted(found, key=lambda reading: reading.cost)


def factor(given: int, wanted: int) -> tuple[str, dict[str, Any]]:
    """A sentence and evidence. Of all readings, the pair that differs least is the likeliest."""
    if min(given, wanted) <= 0:
        return "One of the two is empty, so it was never filled or allocated.", {}
    evidence: dict[str, Any] = {"ratio": wanted / given}
    for side, size in (("given", given), ("wanted", wanted)):
        evidence[f"{side}_could_be"] = [str(reading) for reading in readings(size)[:4]]
    if pairs := list(product(readings(given), readings(wanted))):
        has, needs = min(pairs, key=_cost_of_pair)
        evidence |= {"shape": [*needs.sides, needs.channels], "dtype": needs.dtype}
        return f"That fits {has} given where {needs} is wanted.", evidence
    sentence = _by_ratio(given, wanted)
    for side, size in (("given", given), ("wanted", wanted)):
        sentence += "".join(f" The size {side} fits {reading}." for reading in readings(size)[:1])
    return sentence, evidence


def _cost_of_pair(pair: tuple[Reading, Reading]) -> float:
    has, needs = pair
    changes = sum(vars(has)[name] != value for name, value in vars(needs).items())
    return has.cost + needs.cost + 3 * changes + (has.sides != needs.sides) / 2


def _by_ratio(given: int, wanted: int) -> str:
    small, large = sorted((given, wanted))
    times, rest = divmod(large, small)
    if rest or times == 1:
        return "Neither is a multiple of the other, so the shapes differ, not just the types."
    types = {2: "float16 against float32, or 8 against 16 bits", 4: "8-bit against float32"}
    if times in types:
        return f"The ratio is exactly {times}: the same elements as {types[times]}."
    return f"The ratio is exactly {times}: look for an axis of that length, or a batch."
