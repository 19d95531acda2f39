"""Where the scripts and recipes are: beside the package in a checkout, and inside it when installed from a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
ROOT = _PACKAGE / "share" if (_PACKAGE / "share").is_dir() else _PACKAGE.parent
