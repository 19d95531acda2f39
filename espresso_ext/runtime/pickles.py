"""Other tools' pickled files, read without running their code."""

import argparse
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError

_TORCH_NAMES = [
    *(f"builtins.{name}" for name in ("bool", "dict", "float", "getattr", "int", "list", "str", "tuple")),
    *(
        f"fairseq.{home}.{kind}Meter"
        for home in ("meters", "logging.meters")
        for kind in ("Average", "Time", "Stopwatch")
    ),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"omegaconf.nodes.{kind}Node" for kind in ("Any", "Boolean", "Enum", "Float", "Integer", "String")),
    *("omegaconf.base.ContainerMetadata", "omegaconf.base.Metadata"),
    *("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig"),
    *("typing.Any", "typing.Dict", "typing.List", "typing.Tuple", "_operator.getitem", "collections.defaultdict"),
    *("fairseq.data.dictionary.Dictionary", "numpy.dtype", "numpy.ndarray"),
]
"""What fairseq's checkpoints hold beside weights. None is imported or called: each is read as an `_Inert`."""


class _Inert:
    """Stands in for a class or function, and keeps the state that the file gives it."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load_torch(path: Path) -> dict[str, Any]:
    """A `torch.save` file, under `weights_only`. `plain` turns the settings in it into dicts and lists."""
    import torch

    stand_ins = [(type("Inert", (_Inert,), {}), name) for name in _TORCH_NAMES]
    try:
        with torch.serialization.safe_globals([argparse.Namespace, *stand_ins]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the pickle protocol of a file that is then refused.
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # Damage can surface as nearly any exception.
        if name := re.search(r"GLOBAL (\S+)", str(error)):
            raise _not_allowed(path, name[1]) from None
        stored = None
    if not isinstance(stored, dict):
        raise EspressoError(f"{path} is damaged, or is no torch checkpoint.", "Check the path, or fetch it again.")
    return stored


def plain(value: Any) -> Any:
    """Settings as dicts, lists and values, from argparse's or omegaconf's containers."""
    if isinstance(value, argparse.Namespace):
        return plain(vars(value))
    if isinstance(value, _Inert):
        return plain(value.state.get("_content", value.state.get("_val"))) if isinstance(value.state, dict) else None
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list) else value


def load_sklearn(path: Path) -> dict[str, Any]:
    """The attributes of an estimator that `joblib.dump` wrote, with any version of scikit-learn."""
    from joblib import numpy_pickle

    class Numbers(numpy_pickle.NumpyArrayWrapper):
        def read(self, *arguments: Any, **options: Any) -> Any:
            if self.dtype.hasobject:  # joblib would hand such an array to plain pickle.
                raise _not_allowed(path, "an array of objects")
            return super().read(*arguments, **options)

    class Unpickler(numpy_pickle.NumpyUnpickler):
        def find_class(self, module: str, name: str) -> Any:
            if name == "NumpyArrayWrapper":
                return Numbers
            if module == "numpy" and name in ("dtype", "ndarray"):
                return super().find_class(module, name)
            if module.split(".")[0] in ("numpy", "sklearn"):
                return _Inert
            raise _not_allowed(path, f"{module}.{name}")

    with path.open("rb") as file:
        try:
            return dict(Unpickler(str(path), file, ensure_native_byte_order=True).load().state)
        except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, TypeError, ValueError):
            raise EspressoError(
                f"{path} is damaged, or is no scikit-learn model.", "Give a file written by joblib.dump, uncompressed."
            ) from None


def _not_allowed(path: Path, name: str) -> EspressoError:
    return EspressoError(
        f"{path} holds {name}, and loading that could run code.",
        "If you trust the file, load it with the tool that made it, and save its weights and settings alone.",
    )
