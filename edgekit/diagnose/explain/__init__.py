"""Why two tensors differ.

A hypothesis is a `placement` (where each value went, and as which type) and a `curve` (what
happened to it). Start reading at `verdict`, then `diagnosis`, which runs these steps:

1. `inputs` reads the arguments, and `sample` picks 2,048 places of the expected tensor.
2. `search` orders `candidates` and their `moves` by `ranking`, and has `fit` find the curves of
   the best. `points` and `score` serve `fit`.
3. `verify` tries the winner on every value; `damage` and `lines` name what still differs.
4. `belief` sets the certainty, and `residue` vetoes a fit whose leftovers have a pattern.
5. `describe_*`, `known` and `views` put the result into words.

`alone` looks at one tensor by itself.
"""

from edgekit.diagnose.explain.inputs import gather
from edgekit.diagnose.explain.verdict import Explanation, explain, simple_causes

__all__ = ["Explanation", "explain", "gather", "simple_causes"]
