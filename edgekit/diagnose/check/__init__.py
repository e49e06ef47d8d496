"""What will go wrong with this ONNX model, ncnn param or TIDL config?

`tool` tells the kinds of file apart and writes the report. A param goes to `param`, and a config to
`tidl`. A model goes to `model`, which has `probe` run it once and then applies `mnn_rules` and
`ncnn_rules` (written in the terms of `rules`) and `values` (ranges and indices).
"""

from edgekit.diagnose.check.tool import check, kind_of, with_known_cause

__all__ = ["check", "kind_of", "with_known_cause"]
