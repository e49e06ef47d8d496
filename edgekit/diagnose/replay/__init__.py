"""Which mistake in the application gives this output?

`tool` runs these steps and writes the report:

1. `feeds` reads the correct inputs, and `target` the device's outputs.
2. `search` runs the model under sets of `mistakes`; `int8` makes it more like an int8 device.
3. `verdict` decides whether one set fits, and clearly better than the others.
"""

from edgekit.diagnose.replay.tool import ReplayReport, replay

__all__ = ["ReplayReport", "replay"]
