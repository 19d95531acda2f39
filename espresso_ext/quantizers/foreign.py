"""Reading the quantizers of HuBERT, wav2vec-U, multi_quantization and RepCodec."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.kinds import KINDS, MAX_CODEBOOKS
from espresso_ext.quantizers.kmeans import KMeans, Wav2VecU
from espresso_ext.quantizers.mvq import IcefallMvq
from espresso_ext.quantizers.repcodec import RepCodec
from espresso_ext.quantizers.repcodec_config import PUBLISHED, read_config
from espresso_ext.quantizers.repcodec_shape import Shape
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.pickles import load_sklearn, load_torch
from espresso_ext.stores.layouts.npy import load_npy

_OLD_TORCH = b"\x80\x02\x8a\x0a"  # How torch's files began before they were zip archives.


def load_foreign(path: Path, config: Path | None, device: str) -> Quantizer:
    path = path / "centroids.npy" if path.is_dir() else path
    with path.open("rb") as file:
        start = file.read(4)
    quantizer: Quantizer
    if path.suffix == ".npy":
        quantizer = _wav2vec_u(path, device)
    elif start != _OLD_TORCH and not start.startswith(b"PK"):
        quantizer = KMeans({"codebooks": _centroids(path, load_sklearn(path).get("cluster_centers_"))}, device)
    elif "centers" in (stored := load_torch(path)):
        quantizer = _mvq(path, stored, device)
    elif "repcodec" in stored.get("model", ()):
        quantizer = _repcodec(path, stored["model"]["repcodec"], config, device)
    else:
        raise EspressoError(f"{path} holds no quantizer.", "Give a checkpoint of multi_quantization or RepCodec.")
    if not all(np.isfinite(array).all() for array in quantizer.arrays.values()):
        raise EspressoError(f"{path} holds NaN or infinite weights.", "Train it again, or give an earlier checkpoint.")
    return quantizer


def _centroids(path: Path, centroids: Any) -> np.ndarray:
    if not isinstance(centroids, np.ndarray) or centroids.ndim != 2 or not centroids.size:
        raise EspressoError(f"{path} holds no [codes, dim] centroids.", "Give a k-means model that has been fitted.")
    return np.array(centroids[None], np.float32, order="C")


def _wav2vec_u(path: Path, device: str) -> Wav2VecU:
    """The folder's name says what comes before the centroids."""
    folder = path.resolve().parent
    arrays = {"codebooks": _centroids(path, load_npy(path))}
    name = re.fullmatch(r"(PCA\d+_)?(NORM_)?CLUS\d+(_SPHERICAL)?", folder.name)
    if not name and np.allclose(np.linalg.norm(arrays["codebooks"], axis=2), 1, atol=1e-3):
        warn(f"{path} has centroids of unit length, but its folder's name does not say CLUS<K>_SPHERICAL.")
    if (name and name[1]) or (folder / "pca_A.npy").exists():
        arrays |= {each: np.array(load_npy(folder / f"{each}.npy"), np.float32) for each in ("pca_A", "pca_b")}
        if arrays["pca_A"].shape[1:] != arrays["codebooks"].shape[2:]:
            raise EspressoError(f"{folder}/pca_A.npy does not lead to {path.name}.", "Give the files of one run.")
    return Wav2VecU(
        arrays | {"norm": np.array(bool(name and name[2])), "spherical": np.array(bool(name and name[3]))}, device
    )


def _mvq(path: Path, stored: dict[str, Any], device: str) -> IcefallMvq:
    """Files from before 2022 have no scales."""
    centers, logits = (
        torch.as_tensor(stored.get(f"{name}_scale", 0.0)).mul(10).exp() for name in ("centers", "logits")
    )
    shapes = [tuple(stored[key].shape) if key in stored else None for key in ("to_logits.weight", "to_logits.bias")]
    books, size, dim = stored["centers"].shape if stored["centers"].ndim == 3 else (0, 0, 0)
    if (
        shapes != [(books * size, dim), (books * size,)]
        or books > MAX_CODEBOOKS
        or books * size > KINDS["mvq"].max_codes
    ):
        raise EspressoError(
            f"{path} has centers of shape {tuple(stored['centers'].shape)} and to_logits of {shapes[0]}.",
            f"Give the state dict of a multi_quantization Quantizer of up to {MAX_CODEBOOKS} bytes a frame.",
        )
    tensors = {
        "codebooks": centers * stored["centers"],
        "guess_weight": logits * stored["to_logits.weight"],
        "guess_bias": stored["to_logits.bias"].clone(),
    }
    return IcefallMvq({name: tensor.detach().float().numpy() for name, tensor in tensors.items()}, device)


def _repcodec(path: Path, stored: dict[str, Any], config: Path | None, device: str) -> RepCodec:
    """A checkpoint does not say how its convolutions are dilated, so a config or a published name must."""
    beside = (path.with_name(name + suffix) for name in (path.stem, "config") for suffix in (".yaml", ".yml"))
    if config is None and path.stem not in PUBLISHED and not (config := next(filter(Path.exists, beside), None)):
        raise EspressoError(
            f"{path} is a RepCodec model with no config, and is none of the published ones ({', '.join(PUBLISHED)}).",
            f"Put the YAML of its training beside it as {path.stem}.yaml, or name that file with the config option.",
        )
    shape = read_config(config)[0] if config else Shape.of_width(PUBLISHED[path.stem], PUBLISHED[path.stem])
    books = [f"quantizer.codebook.layers.{book}.embed" for book in range(shape.codebook_num)]
    expected = shape.weights() | dict.fromkeys(books, (shape.code_dim, shape.codebook_size))
    found = {key: tuple(value.shape) for key, value in stored.items() if key.endswith(("weight", "bias", "embed"))}
    for key in expected | found:
        if expected.get(key) != found.get(key):
            raise EspressoError(
                f"{path} has {found.get(key, 'nothing')} for {key}, "
                f"where {config or 'the published model'} has {expected.get(key, 'nothing')}.",
                "Give the config that this checkpoint was trained with.",
            )
    tensors = {key: stored[key].clone() for key in shape.weights()}
    tensors |= {
        "codebooks": torch.stack([stored[key].T for key in books]),
        "mean": torch.zeros(1),
        "scale": torch.ones(1),
    }
    return RepCodec.of(shape, tensors, device)
