"""Quantizers turn frames into codes.

Read kinds.py, which lists them, and base.py, their interface. kmeans.py, mvq.py and repcodec/ are the kinds, and
streams.py runs one for each of several layers. Stage 4 is train.py, with settings.py, and stage 5 is tokens.py.
fitting.py trains from Python. saved.py opens a quantizer, with header.py for ours and foreign.py for other tools',
whose files export.py writes. The other files are the algorithms that the kinds use.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer


def load_quantizer(
    path: str | os.PathLike[str],
    device: str = "cpu",
    *,
    beam: int | None = None,
    config: str | os.PathLike[str] | None = None,
    duration_penalty: float | None = None,
) -> "Quantizer":
    """Load one of our quantizer folders, or a file of HuBERT, wav2vec-U, faiss, icefall or RepCodec.

    `device` is auto, cpu, cuda or cuda:N. A larger `beam` makes MVQ's search slower and better.
    `config` is the YAML of a RepCodec checkpoint. It is needed only if it does not lie beside the checkpoint.
    `duration_penalty` is a cost for each change of code, with which k-means gives longer runs of one code.
    """
    from espresso_ext.quantizers.saved import SavedQuantizer

    return SavedQuantizer(Path(path), beam, Path(config) if config else None, duration_penalty).load(device)
