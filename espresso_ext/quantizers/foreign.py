"""Reading the quantizers of HuBERT, wav2vec-U, faiss, multi_quantization and RepCodec."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.kinds import KINDS, MAX_CODEBOOK_SIZE, MAX_CODEBOOKS
from espresso_ext.quantizers.kmeans import KMeans, Wav2VecU
from espresso_ext.quantizers.mvq import IcefallMvq
from espresso_ext.quantizers.repcodec.config import PUBLISHED, read_config
from espresso_ext.quantizers.repcodec.quantizer import RepCodec
from espresso_ext.quantizers.repcodec.shape import Shape
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.pickles import load_centroids, load_torch
from espresso_ext.stores.layouts.npy import load_npy

_OLD_TORCH = b"\x80\x02\x8a\x0a"  # How torch's files began before they were zip archives.
_FAISS = re.compile(rb"I[xwvHN]\w\w")  # A faiss index begins with four letters that name its class.


def load_foreign(path: Path, config: Path | None, device: str) -> Quantizer:
    """Load another tool's quantizer, whose format is told from the file's suffix or first bytes."""
    path = path / "centroids.npy" if path.is_dir() else path
    with path.open("rb") as file:
        start = file.read(4)
    quantizer: Quantizer
    if path.suffix == ".npy":
        quantizer = _wav2vec_u(path, device)
    elif _FAISS.fullmatch(start):
        quantizer = _faiss(path, device)
    elif start != _OLD_TORCH and not start.startswith(b"PK"):
        quantizer = KMeans({"codebooks": _centroids(path, load_centroids(path))}, device)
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
    """The centroids as one [1, K, D] codebook."""
    is_matrix = isinstance(centroids, np.ndarray) and centroids.ndim == 2 and centroids.dtype.kind in "fiu"
    if not is_matrix or not centroids.size:
        raise EspressoError(f"{path} holds no [codes, dim] centroids.", "Give a k-means model that has been fitted.")
    if len(centroids) > MAX_CODEBOOK_SIZE:
        raise EspressoError(
            f"{path} holds more vectors than the limit of {MAX_CODEBOOK_SIZE} codes.",
            "Give the centroids of a k-means, not the frames that it was trained on.",
        )
    return np.array(centroids[None], np.float32, order="C")


def _wav2vec_u(path: Path, device: str) -> Wav2VecU:
    """wav2vec-U's centroids. Their folder's name says how the frames are transformed first."""
    folder = path.resolve().parent
    arrays = {"codebooks": _centroids(path, load_npy(path))}
    name = re.fullmatch(r"(PCA\d+_)?(NORM_)?CLUS\d+(_SPHERICAL)?", folder.name)
    if (name and name[1]) or (folder / "pca_A.npy").exists():
        arrays |= {each: np.array(load_npy(folder / f"{each}.npy"), np.float32) for each in ("pca_A", "pca_b")}
        if arrays["pca_A"].shape[1:] != arrays["codebooks"].shape[2:]:
            raise EspressoError(
                f"{folder}/pca_A.npy does not project to the dimension of {path.name}.", "Give the files of one run."
            )
    return Wav2VecU(
        arrays | {"norm": np.array(bool(name and name[2])), "spherical": np.array(bool(name and name[3]))}, device
    )


def _faiss(path: Path, device: str) -> Wav2VecU:
    """The centroids of an IVF index, such as mHuBERT-147's, or the vectors of a flat one, after its transform."""
    if find_spec("faiss") is None:
        raise EspressoError(f"{path} is a faiss index, and reading it needs faiss.", "Run `pip install faiss-cpu`.")
    import faiss

    arrays = {"norm": np.array(False)}
    try:
        index = whole = faiss.read_index(str(path))
        if isinstance(whole, faiss.IndexPreTransform):
            index, transform = faiss.downcast_index(whole.index), faiss.downcast_VectorTransform(whole.chain.at(0))
            if whole.chain.size() != 1 or not isinstance(transform, faiss.LinearTransform):
                raise RuntimeError
            matrix = faiss.vector_to_array(transform.A).reshape(transform.d_out, transform.d_in)
            arrays |= {"pca_A": matrix.T.copy(), "pca_b": transform.apply(np.zeros((1, transform.d_in), np.float32))[0]}
        if isinstance(index, faiss.IndexIVF):
            index = faiss.downcast_index(index.quantizer)
        is_flat = isinstance(index, faiss.IndexFlat | faiss.IndexHNSWFlat)
        if not is_flat or index.metric_type not in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT):
            raise RuntimeError
        arrays["codebooks"] = _centroids(path, index.reconstruct_n(0, min(index.ntotal, MAX_CODEBOOK_SIZE + 1)))
    except RuntimeError:
        raise EspressoError(
            f"{path} is a faiss index that is damaged, or that does not hold k-means centroids.",
            "Give a flat or IVF index, with at most one linear transform (OPQ or PCA) before it.",
        ) from None
    return Wav2VecU(arrays | {"spherical": np.array(index.metric_type == faiss.METRIC_INNER_PRODUCT)}, device)


def _mvq(path: Path, stored: dict[str, Any], device: str) -> IcefallMvq:
    """multi_quantization's state dict. Files from before 2022 have no scales."""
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
    """RepCodec's checkpoint. It does not hold the dilations, so it needs a config or a published model's name."""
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
