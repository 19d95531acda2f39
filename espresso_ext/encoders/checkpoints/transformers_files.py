"""Reading the folder of a transformers model. transformers itself is not needed."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import is_zipfile

from espresso_ext.encoders.checkpoints.kinds import FBANK, KINDS
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_json

if TYPE_CHECKING:
    from torch import Tensor

CONFIG = "config.json"
AUDIO_CONFIGS = ("preprocessor_config.json", "processor_config.json")
"""Either of these may say how the audio is prepared. The second is that of newer versions of transformers."""
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In order of preference. An index lists the shards of a large model."""
AUDIO_DEFAULTS = {"sampling_rate": 16000, "do_normalize": True}
_SUPPORTED = {
    "hidden_act": "gelu",
    "activation_function": "gelu",
    "feat_extract_activation": "gelu",
    "adapter_attn_dim": None,
    "conv_pos_batch_norm": False,
}


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """The model's config with the defaults filled in, under wav2vec 2.0's names. Refuses a model that we cannot run."""
    config = _read_object(folder / CONFIG)
    model_type, known = str(config.get("model_type")), [each for each in KINDS if each != FBANK]
    if model_type not in known:
        raise EspressoError(
            f"{name} is a {model_type} model.", f"Give a model of one of these types: {', '.join(known)}."
        )
    kind = KINDS[model_type]
    for key, value in {**_SUPPORTED, **kind.requires}.items():
        if config.get(key, value) != value:
            raise EspressoError(f"{name} has {key} = {config[key]}.", f"Give a model with {key} = {value}.")
    config = {**kind.defaults, **config, **kind.fixed}
    return config | {ours: config[theirs] for ours, theirs in kind.keys.items()}


def audio_config_files(folder: Path) -> list[Path]:
    """The file with the settings of the model's feature extractor, if the folder has one."""
    return [folder / name for name in AUDIO_CONFIGS if (folder / name).exists()][:1]


def read_audio_config(folder: Path) -> dict[str, Any]:
    """The settings of the model's feature extractor. They are empty if the folder has none."""
    for file in audio_config_files(folder):
        return _read_object(file) if file.name == AUDIO_CONFIGS[0] else _read_object(file).get("feature_extractor", {})
    return {}


def weight_files(folder: Path) -> list[Path]:
    """The files of the preferred complete set of weights. The list is empty if no set is complete."""
    sets = (listed_files(folder / name) for name in WEIGHTS if (folder / name).exists())
    return next((files for files in sets if all(file.exists() for file in files)), [])


def listed_files(file: Path) -> list[Path]:
    """The shards that an index lists. For a file of weights, that file."""
    if file.suffix != ".json":
        return [file]
    return [file.parent / name for name in sorted(set(_read_object(file).get("weight_map", {}).values()))]


def read_tensors(file: Path) -> dict[str, Callable[[], "Tensor"]]:
    """A reader of each weight in the file. A weight takes no memory until it is read."""
    import numpy as np
    import torch
    from safetensors import SafetensorError, safe_open

    def copy(view: "Tensor") -> "Tensor":
        """A view would keep the file's pages mapped. torch's own short-lived copies would fragment the heap."""
        return torch.from_numpy(np.empty(view.shape, np.float32)).copy_(view)

    def read(name: str) -> "Tensor":
        with safe_open(file, "pt") as weights:
            return copy(weights.get_tensor(name))

    try:
        if file.suffix == ".safetensors":
            with safe_open(file, "pt") as weights:
                return {name: partial(read, name) for name in weights.keys()}  # noqa: SIM118 (it is no dict)
        tensors = torch.load(file, map_location="cpu", weights_only=True, mmap=is_zipfile(file))
        return {name: partial(copy, tensor) for name, tensor in tensors.items()}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
        raise EspressoError(f"{file} is damaged, or holds more than weights.", "Download it again.") from None


def _read_object(file: Path) -> dict[str, Any]:
    value = read_json(file)
    if not isinstance(value, dict):
        raise EspressoError(f"{file} does not hold a JSON object.", "Restore the file, or download the model again.")
    return value
