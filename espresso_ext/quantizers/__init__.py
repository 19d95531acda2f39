"""Frames to codes. A new kind of quantizer is one module, an entry in `KINDS`, and its default sizes."""

import os
from importlib import import_module
from pathlib import Path

from espresso_ext.quantizers.base import Quantizer
from espresso_ext.runtime.errors import EspressoError

KINDS = {
    "kmeans": "espresso_ext.quantizers.kmeans:KMeans",
    "mvq": "espresso_ext.quantizers.mvq:Mvq",
    "repcodec": "espresso_ext.quantizers.repcodec:RepCodec",
}
"""Named, not imported, because they load torch."""


def quantizer_class(kind: str) -> type[Quantizer]:
    if kind not in KINDS:
        raise EspressoError(f"this release has no {kind} quantizer.", f"It has: {', '.join(KINDS)}.")
    module, name = KINDS[kind].split(":")
    return getattr(import_module(module), name)


def load_quantizer(
    path: str | os.PathLike[str],
    device: str = "cpu",
    *,
    beam: int | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Quantizer:
    """Load the folder that steps/train_quantizer.py wrote, or a file of HuBERT, wav2vec-U, icefall or RepCodec.

    `device` is auto, cpu, cuda or cuda:N. A larger `beam` makes MVQ's search slower and better.
    `config` is a RepCodec checkpoint's YAML, if that does not lie beside it.
    """
    from espresso_ext.quantizers.saved import SavedQuantizer

    return SavedQuantizer(Path(path), beam, Path(config) if config else None).load(device)
