"""Downloading the files that we need of a model or a tokenizer on the Hugging Face hub, into its usual cache."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from espresso_ext.encoders.checkpoints import transformers_files as files
from espresso_ext.encoders.checkpoints.kinds import KINDS
from espresso_ext.runtime.errors import EspressoError


def has_model(name: str) -> bool:
    """Whether the repository holds a model in transformers' format."""
    return _fetch(name, files.CONFIG, "main") is not None


def fetch_model(name: str) -> Path:
    """The model's folder in the cache. A complete copy is used without the network, and so keeps its revision.

    The config comes first, so that a model that we cannot run is refused before its weights are downloaded.
    """
    config = _fetch(name, files.CONFIG, "main")
    if config is None:
        raise EspressoError(f"{name} has no {files.CONFIG} on the hub.", "Give a model in transformers' format.")
    folder, revision = config.parent, config.parent.name
    # AutoModel caches only the config and the weights. Without these files we would not know whether to normalise.
    if KINDS[files.read_config(folder, name)["model_type"]].has_audio_config:
        for file in files.AUDIO_CONFIGS:
            if not files.read_audio_config(folder):
                _fetch(name, file, revision)
    for file in files.WEIGHTS:
        if not files.weight_files(folder) and _fetch(name, file, revision):
            for shard in files.listed_files(folder / file):
                _fetch(name, str(shard.relative_to(folder)), revision)
    return folder


def fetch_files(name: str, wanted: Iterable[str], remedy: str) -> Path:
    """The folder in the cache that has all these files of a repository, from one revision."""
    folder = Path("main")  # A folder in the cache is named for its revision.
    for file in wanted:
        if (found := _fetch(name, file, folder.name)) is None:
            raise EspressoError(f"{name} has no {file} on the hub.", remedy)
        folder = found.parents[file.count("/")]
    return folder


def fetch_more(name: str, folder: Path, wanted: Iterable[str]) -> None:
    """Add these files to a folder that `fetch_model` gave, from the same revision, if the model has them."""
    for file in wanted:
        _fetch(name, file, folder.name)


def _fetch(name: str, file: str, revision: str) -> Path | None:
    """The cached file, downloaded if need be. None means that the model has no such file."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
        if cached is None:
            return Path(hf_hub_download(name, file, revision=revision))
        return Path(cached) if isinstance(cached, str) else None  # The cache also remembers which files do not exist.
    except Exception as error:  # The hub's errors, and those of its HTTP library, have no common base.
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        cause = str(error).strip().partition("\n")[0]
        raise EspressoError(
            f"{name} is not a folder here, and the Hugging Face hub did not give its {file}: {cause}",
            "Check the name and the network, or download the whole model elsewhere and give its folder.",
        ) from None
