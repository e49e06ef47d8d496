"""Why two tensors differ.

A hypothesis is a `Placement` (where each value went, and as which type) and a `Curve` (what
happened to its value). `search` finds the best one on a small `sample`, `verify` tries it on every
value, `damage` classifies what still differs, and `verdict` puts the result into words.
"""

from edgekit.diagnose.explain.verdict import Explanation, explain

__all__ = ["Explanation", "explain"]
