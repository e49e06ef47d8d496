"""Which mistake in the application gives this output?"""

from edgekit.diagnose.replay.tool import ReplayReport, replay

__all__ = ["ReplayReport", "replay"]
