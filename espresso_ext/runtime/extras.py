"""The libraries that a plain `pip install` leaves out, and the error that says how to add one."""

from importlib.util import find_spec

from espresso_ext.runtime.errors import EspressoError

EXTRAS = {
    "pyarrow": ("pyarrow", "parquet"),
    "h5py": ("h5py", "interop"),
    "sklearn": ("scikit-learn", "interop"),
    "ijson": ("ijson", "gigaspeech"),
    "speechcolab": ("speechcolab", "gigaspeech"),
}
"""For each module, its name on PyPI and the extra of pyproject.toml that has it."""


def require_library(module: str) -> None:
    """Check for a module of `EXTRAS` that another library imports, since that one would report it in its own way."""
    if find_spec(module) is None:
        raise missing_extra(module)


def missing_extra(module: str) -> EspressoError:
    package, extra = EXTRAS[module]
    return EspressoError(
        f"this needs {package}, which is not installed.",
        f"Run `pip install '.[{extra}]'` in espresso-ext's source folder, or `pip install {package}`.",
    )
