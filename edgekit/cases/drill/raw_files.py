"""Drill cases from lesson 05: a raw input file and the TIDL config that reads it."""

from collections.abc import Collection
from dataclasses import replace
from random import Random
from typing import Any

from edgekit.cases import raw_input
from edgekit.cases.drill.puzzle import Evidence, Fault, Puzzle, draw
from edgekit.evidence.tidl import config_lines

_LESSON = "05_raw_input_encoding"
_FAULTS = {
    "quantisation": Fault(
        "quantisation", "set-factor", "What does the config say a code means?", _LESSON
    ),
    "dtype": Fault("dtype", "write-bytes", "Compare the file's size with the config.", _LESSON),
    "layout": Fault("layout", "write-planes", "Whose values are the file's first three?", _LESSON),
    "padding": Fault("padding", "write-tight-rows", "Look for zeros once in every row.", _LESSON),
}
_FIXES = {
    "set-factor": "Set inQuantFactor = 255",
    "write-bytes": "Write uint8 codes, round(255 x)",
    "write-planes": "Write the file plane by plane",
    "write-tight-rows": "Write the rows without padding",
    "add-normalisation": "Add inDataNorm = 1 with inScale = 1/255 beside inQuantFactor = 255",
}


def make(chance: Random, level: int) -> Puzzle:
    kinds = draw(chance, level, list(_FAULTS))
    mistakes: dict[str, dict[str, Any]] = {
        "quantisation": {"quant_factor": 1},
        "dtype": {"dtype": "float32", "factor": 1},
        "layout": {"interleaved": True},
        "padding": {"row_padding": chance.choice([8, 16, 32])},
    }

    def run(fixes: Collection[str]) -> raw_input.Run:
        settings = raw_input.Settings(colour=True, quant_factor=255)
        for kind in kinds:
            if _FAULTS[kind].fix not in fixes:
                settings = replace(settings, **mistakes[kind])
        if "add-normalisation" in fixes:
            settings = replace(settings, quant_factor=255, normalise=True)
        return raw_input.simulate(settings)

    reported = run([])
    size = "inNumChannels = {}\ninHeight = {}\ninWidth = {}\n".format(*reported.intended.shape)
    return Puzzle(
        f"On TIDL, a corner detector finds {len(reported.seen_corners)} corners; the desktop's "
        f"{len(reported.intended_corners)} are known to be right. `expected` is the float input, "
        "`observed` the bytes of the .y file, and `config` is how TIDL reads them.",
        Evidence(
            expected=reported.intended,
            observed=reported.file,
            config=size + config_lines("uint8", reported.config.quant_factor),
        ),
        [_FAULTS[kind] for kind in kinds],
        [*_FAULTS, "channel-order", "byte-order"],
        _FIXES,
        lambda fixes: bool(run(fixes).error.max() < 1e-3),
        "Work out how the file is written, then check each of those facts against the config.",
        "len(observed) / expected.size, edgekit.explain(expected, observed), "
        "edgekit.check(config, inputs=expected)",
    )
