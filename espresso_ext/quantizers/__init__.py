"""Frames to codes. A new kind of quantizer is one module and one entry in `KINDS`."""

import os
from importlib import import_module
from pathlib import Path

from espresso_ext.errors import EspressoError
from espresso_ext.files import check_version, read_json
from espresso_ext.output import finished
from espresso_ext.quantizers.base import VERSION, Quantizer
from espresso_ext.spec import FrameSpec

KINDS = {"kmeans": "espresso_ext.quantizers.kmeans:KMeans"}
"""Named, not imported, because they load torch."""


def quantizer_class(kind: str) -> type[Quantizer]:
    if kind not in KINDS:
        raise EspressoError(f"this release has no {kind} quantizer.", f"It has: {', '.join(KINDS)}.")
    module, name = KINDS[kind].split(":")
    return getattr(import_module(module), name)


def read_specs(folder: Path) -> tuple[FrameSpec, FrameSpec]:
    """The specs of the features that a saved quantizer takes and of the tokens that it gives."""
    header = read_json(finished(folder, "quantizer.json", "the quantizer", 4))
    check_version(folder / "quantizer.json", header, VERSION)
    return FrameSpec.from_dict(header["tokens"] | {"codes": None}), FrameSpec.from_dict(header["tokens"])


def load_quantizer(path: str | os.PathLike[str], device: str = "cpu") -> Quantizer:
    """Load the folder that steps/train_quantizer.py wrote. `device` is auto, cpu, cuda or cuda:N."""
    codes = read_specs(Path(path))[1].codes
    assert codes
    return quantizer_class(codes.type).load(Path(path), codes, device)
