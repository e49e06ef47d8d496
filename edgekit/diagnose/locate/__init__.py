"""Which node goes wrong?

`baseline` runs the model in onnxruntime. `layers` recomputes each tensor that the target showed
from the target's own inputs, and `rounding` or `noise` judges the difference. The tensors come
from a runtime (`search`) or from files (`board`). `result` makes the report, `repro` the folder.
"""

from edgekit.diagnose.locate.entry import locate
from edgekit.diagnose.locate.result import Location

__all__ = ["Location", "locate"]
