"""The notebooks and data that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

FROM_CHECKOUT = not (_PACKAGE / "notebooks").is_dir()
"""A wheel holds the folders inside the package; a checkout has them beside it."""
NOTEBOOKS = (_PACKAGE.parent if FROM_CHECKOUT else _PACKAGE) / "notebooks"
DATA = NOTEBOOKS.with_name("data")
