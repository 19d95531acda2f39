"""Reading other tools' pickled files without running any code from them."""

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
"""The classes and functions that fairseq's checkpoints refer to. They are never imported, but read as `_Inert`."""


class _Inert:
    """Stands in for a class or function, and keeps the arguments and the state that the file gives it."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load_torch(path: Path) -> dict[str, Any]:
    """The dict in a `torch.save` file, loaded with `weights_only`. Pass the settings in it to `plain`."""
    import torch

    stand_ins = [(type("Inert", (_Inert,), {}), name) for name in _TORCH_NAMES]
    try:
        with torch.serialization.safe_globals([argparse.Namespace, *stand_ins]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns about the pickle protocol of files that we refuse anyway.
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # Damage can surface as nearly any exception.
        if name := re.search(r"GLOBAL (\S+)", str(error)):
            raise _not_allowed(path, name[1]) from None
        stored = None
    if not isinstance(stored, dict):
        raise EspressoError(f"{path} is damaged, or is not a torch checkpoint.", "Check the path, or fetch it again.")
    return stored


def plain(value: Any) -> Any:
    """Convert argparse's or omegaconf's containers to dicts, lists and plain values."""
    if isinstance(value, argparse.Namespace):
        return plain(vars(value))
    if isinstance(value, _Inert):
        return plain(value.state.get("_content", value.state.get("_val"))) if isinstance(value.state, dict) else None
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list) else value


def load_centroids(path: Path) -> Any:
    """The centroids in a file of `joblib.dump` or `pickle.dump`: a k-means of any scikit-learn version, or an array.

    The result is an array only if the file holds one of those.
    """
    import numpy as np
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
            if (module, name) == ("_codecs", "encode"):  # Older protocols write bytes as text.
                return lambda text, _: text.encode("latin-1")
            if module.split(".")[0] in ("numpy", "sklearn"):
                return _Inert
            raise _not_allowed(path, f"{module}.{name}")

    def to_array(value: Any) -> Any:
        """Plain pickle holds an array as its bytes and layout, in one of two forms that depend on the protocol."""
        match value:
            case _Inert(state=(_, shape, dtype, is_fortran, bytes(data))):
                return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
            case _Inert(arguments=(bytes() | bytearray() as data, dtype, shape, order)):
                return np.frombuffer(data, dtype).reshape(shape, order=order)
        return value

    with path.open("rb") as file:
        try:
            stored = Unpickler(str(path), file, ensure_native_byte_order=True).load()
            is_estimator = isinstance(stored, _Inert) and isinstance(stored.state, dict)
            return to_array(stored.state.get("cluster_centers_") if is_estimator else stored)
        except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, TypeError, ValueError):
            raise EspressoError(
                f"{path} is damaged, or is not a quantizer file that we know.",
                "Give a scikit-learn k-means from joblib.dump or pickle.dump, uncompressed, or see docs/drop-ins.md.",
            ) from None


def _not_allowed(path: Path, name: str) -> EspressoError:
    return EspressoError(
        f"{path} holds {name}, and loading that could run code.",
        "If you trust the file, load it with the tool that made it, and save its weights and settings alone.",
    )
