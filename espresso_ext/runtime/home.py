"""Where the project keeps its scripts, its recipes and its caches."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
ROOT = _PACKAGE / "share" if (_PACKAGE / "share").is_dir() else _PACKAGE.parent
"""Holds the scripts and recipes. It is beside the package in a checkout, and inside it when installed from a wheel."""


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "espresso-ext"
