"""What is wrong with this run of frames?

`tool` runs these steps and writes the report:

1. `given` reads the arguments. With inputs alone, `repeats` finds each input's usual output.
2. `run` serves both sides in the same units, and `timing` aligns them.
3. `judge` learns the noise, and has `damage` and `copies` account for frames that stand out.
4. `findings` puts the result into words.
"""

from edgekit.diagnose.audit.tool import AuditReport, audit

__all__ = ["AuditReport", "audit"]
