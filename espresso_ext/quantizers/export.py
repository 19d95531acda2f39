"""Writing our quantizers as other tools' files. An export never replaces a file among its `inputs`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.ownership import publishing_file

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer


def export_hubert(quantizer: "Quantizer", file: Path, inputs: Iterable[Path] = ()) -> Path:
    """Write a fitted MiniBatchKMeans with joblib, as fairseq's dump_km_label.py loads it."""
    import joblib
    from sklearn.cluster import MiniBatchKMeans

    centroids = _centroids(quantizer, "hubert")
    model = MiniBatchKMeans(len(centroids), init=centroids, n_init=1, random_state=0).partial_fit(centroids)
    model.cluster_centers_ = centroids
    with publishing_file(file, inputs=inputs) as temporary:
        joblib.dump(model, temporary)
    return file


def export_wav2vec_u(quantizer: "Quantizer", folder: Path, inputs: Iterable[Path] = ()) -> Path:
    """Write CLUS<K>/centroids.npy, since wav2vec-U reads its settings from that name. `folder` may end in it."""
    centroids = _centroids(quantizer, "wav2vec-u")
    name = f"CLUS{len(centroids)}"
    file = (folder if folder.name == name else folder / name) / "centroids.npy"
    with publishing_file(file, inputs=inputs) as temporary, temporary.open("wb") as opened:
        np.save(opened, centroids)
    return file


def export_multi_quantization(quantizer: "Quantizer", file: Path, inputs: Iterable[Path] = ()) -> Path:
    """Write the state dict of multi_quantization's `Quantizer(dim, codebook_size, num_codebooks)`."""
    import torch

    sizes = quantizer.num_codebooks, quantizer.codebook_size
    if quantizer.kind != "mvq" or quantizer.num_streams > 1 or any(size & (size - 1) for size in sizes):
        raise EspressoError(
            f"multi_quantization takes MVQ of one layer, and this is {quantizer!r}.",
            "Train with --type mvq, and powers of two for --num-codebooks and --codebook-size.",
        )
    names = {"centers": "codebooks", "to_logits.weight": "guess_weight", "to_logits.bias": "guess_bias"}
    state = {theirs: torch.tensor(quantizer.arrays[ours]) for theirs, ours in names.items()}
    state |= {"logits_scale": torch.zeros(()), "centers_scale": torch.zeros(())}
    with publishing_file(file, inputs=inputs) as temporary:
        torch.save(state | {"id_buf": torch.tensor(list(icefall_id(quantizer).encode()), dtype=torch.uint8)}, temporary)
    return file


def icefall_id(quantizer: "Quantizer") -> str:
    """The eight characters that name a quantizer in icefall's file names."""
    return digest(quantizer.arrays["guess_bias"].tolist())[:8]


def _centroids(quantizer: "Quantizer", target: str) -> np.ndarray:
    arrays = quantizer.arrays
    changes_frames = "pca_A" in arrays or arrays.get("norm") or arrays.get("spherical")
    if quantizer.kind != "kmeans" or quantizer.num_codebooks != 1 or changes_frames:
        raise EspressoError(
            f"{target} takes plain k-means with one codebook of one layer, and this is {quantizer!r}.",
            "Train with --type kmeans --num-codebooks 1.",
        )
    if quantizer.duration_penalty:
        warn(f"{target} has no duration penalty, so it will give each frame its nearest centroid.")
    return arrays["codebooks"][0]


EXPORTERS = {"hubert": export_hubert, "wav2vec-u": export_wav2vec_u, "multi_quantization": export_multi_quantization}
