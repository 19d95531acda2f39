"""The token sets that are compared: stored tokens with the vectors of their codes, or tokenizers that make them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.to_store import encoder_inputs
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.provenance import InputFiles
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import is_unnamed
from espresso_ext.stores.layouts.npy import load_npy
from espresso_ext.stores.opening import open_store
from espresso_ext.stores.shorten import Shortener
from espresso_ext.tokenizers.tokenizer import shortener_for, source_for
from espresso_ext.tokenizers.tokenizing import tokenize_audio

Decode = Callable[[np.ndarray], np.ndarray]
"""Turns [T, C] codes into [T, D] vectors."""


@dataclass(frozen=True)
class TokenSet:
    name: str
    tokens: Store
    vectors: Path | None
    """A quantizer, or a .npy file of [codebooks, codes, dimension] whose rows are added up."""
    scores: Path | None
    """The score folder of a model that was trained on such tokens."""
    shortener: Shortener | None = None
    """How its tokenizer turns codes into ids."""

    @property
    def id(self) -> str:
        path = self.find_vectors()
        vectors = path and (digest_files(path) if path.is_file() else SavedQuantizer(path).fingerprint)
        return digest([self.name, self.tokens.id, vectors])

    @property
    def recipe_folder(self) -> Path | None:
        """In a recipe's work dir, the folder that holds tokens/<set> and the models that were trained on them."""
        sets = self.tokens.path.resolve().parent
        return sets.parent if sets.name.startswith("tokens") and self.tokens.spec.codes else None

    def find_vectors(self) -> Path | None:
        """The vectors that were given, or else the quantizer that made the tokens, or a codebooks.npy beside them."""
        if self.vectors or not (codes := self.tokens.spec.codes):
            return self.vectors
        folder = self.recipe_folder
        if is_unnamed(codes):
            return file if folder and (file := folder / "codebooks.npy").exists() else None
        read = [Path(file) for file in InputFiles.recorded(self.tokens.path).files]
        places = [file.parent for file in read if file.name == "quantizer.json"]
        if folder:  # Tokens with a duration penalty share the quantizer of those without.
            places.append(folder.with_name(folder.name.partition("-penalty")[0]) / "quantizer")
        saved = (SavedQuantizer(place) for place in places if (place / "quantizer.json").exists())
        return next((each.path for each in saved if each.codes.same_quantizer(codes)), None)

    def load_decoder(self, size: int) -> Decode | None:
        """None if there are no vectors. Those that cannot belong to codebooks of `size` codes are refused."""
        if not (path := self.find_vectors()):
            return None
        width, known = self.tokens.width, self.tokens.spec.codes
        if path.suffix == ".npy" and (books := load_npy(path)).ndim == 3:
            if len(books) == width and books.shape[1] >= size and np.isfinite(books).all():
                return lambda codes: books[np.arange(width), codes].sum(1, dtype=np.float32)
        else:
            saved = SavedQuantizer(path)
            fits = saved.codes.num_codebooks == width and saved.codes.codebook_size >= size
            if fits and (not known or is_unnamed(known) or known.same_quantizer(saved.codes)):
                quantizer = saved.load("cpu")
                return lambda codes: quantizer.decode(codes)[:: quantizer.stride]
        raise EspressoError(
            f"{path} does not hold the vectors of {self.tokens.path}.",
            f"Give their quantizer, or a .npy file of finite numbers with the shape [{width}, {size}, dimension].",
        )


class TokenizerSet:
    """The tokens that a tokenizer is to make of some audio."""

    def __init__(self, name: str, folder: Path, audio: DataDir | Dataset, device: str) -> None:
        self.name, self._audio, self._quantizer = name, audio, SavedQuantizer(folder)
        self._source, self._spec = source_for(self._quantizer, None, None, None, device)
        self._shortener, heard = shortener_for(self._quantizer), encoder_inputs(audio, self._source.checkpoint)
        reading = audio.settings() if isinstance(audio, Dataset) else None
        self.id = digest([name, self._quantizer.fingerprint, self._shortener.id, *heard.values(), reading])

    def tokenize(self, out_dir: Path, jobs: Jobs) -> TokenSet:
        tokenize_audio(self._quantizer, self._source, self._spec, self._audio, out_dir, jobs)
        return TokenSet(self.name, open_store(out_dir), self._quantizer.path, None, self._shortener)


def short_names(paths: Sequence[Path]) -> list[str]:
    """The paths without the folders that all of them start with, and without those that all of them end with."""
    parts = [path.absolute().parts for path in paths]
    targets = [path.resolve() for path in paths]
    if twice := [path for path, target in zip(paths, targets, strict=True) if targets.count(target) > 1]:
        raise EspressoError(f"{twice[0]} is given twice.", "Give each token set once.")
    if len(paths) == 1:
        return [str(paths[0])]
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        while min(map(len, parts)) > 1 and len({each[end] for each in parts}) == 1:
            parts = [each[rest] for each in parts]
    return ["/".join(each) for each in parts]
