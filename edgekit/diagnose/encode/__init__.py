"""Write the raw file that a device expects, and say what the encoding costs.

`target` reads what the device wants from a TIDL config or an RKNN attribute line, and `options`
lays the user's own choices over that. `tool` arranges and packs the tensor, and `loss` measures
what the round trip clips and rounds away.
"""

from edgekit.diagnose.encode.loss import fitting_scale
from edgekit.diagnose.encode.tool import encode

__all__ = ["encode", "fitting_scale"]
