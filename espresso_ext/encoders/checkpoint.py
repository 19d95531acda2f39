"""A pretrained encoder's files, from a folder or the Hugging Face hub. Torch is loaded only for the weights."""

import math
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espresso_ext.errors import EspressoError
from espresso_ext.files import digest, digest_files, read_json
from espresso_ext.spec import FrameSpec

if TYPE_CHECKING:
    from torch import Tensor

MODEL_TYPES = ("wav2vec2", "hubert")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_SUPPORTED = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "adapter_attn_dim": None,
    "conv_pos_batch_norm": False,
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: dict[str, Any]
    files: list[Path]
    sample_rate: int
    normalize: bool
    """Whether the model expects each waveform at zero mean and unit variance."""
    warnings: list[str]

    @classmethod
    def open(cls, name: str) -> "Checkpoint":
        folder = Path(name).absolute() if Path(name).exists() or name.startswith((".", "/")) else _from_hub(name)
        files = _weight_files(folder)
        if not files or not (folder / "config.json").exists():
            raise EspressoError(
                f"{name} is not a folder with config.json and model.safetensors or pytorch_model.bin.",
                "Give a hub name, or a folder written by transformers' save_pretrained.",
            )
        config = read_json(folder / "config.json")
        if config.get("model_type") not in MODEL_TYPES:
            raise EspressoError(
                f"{name} is a {config.get('model_type')} model.", f"Give one of type {' or '.join(MODEL_TYPES)}."
            )
        for key, value in _SUPPORTED.items():
            if config.get(key, value) != value:
                raise EspressoError(f"{name} has {key} = {config[key]}.", f"Give a model with {key} = {value}.")
        audio: dict[str, Any] = {}
        if (folder / "preprocessor_config.json").exists():
            audio = read_json(folder / "preprocessor_config.json")
        elif (folder / "processor_config.json").exists():
            audio = read_json(folder / "processor_config.json").get("feature_extractor", {})
        warnings = [] if audio else [f"{name} has no preprocessor_config.json: assuming 16 kHz, normalised audio."]
        return cls(name, config, files, audio.get("sampling_rate", 16000), audio.get("do_normalize", True), warnings)

    def check_layer(self, layer: int) -> None:
        count = self.config["num_hidden_layers"]
        if not 1 <= layer <= count:
            raise EspressoError(f"{self.name} has no layer {layer}.", f"Give a --layer from 1 to {count}.")

    def spec(self, layer: int) -> FrameSpec:
        self.check_layer(layer)
        weights = digest([digest_files(*self.files), self.normalize, self.sample_rate])
        shift = math.prod(self.config["conv_stride"]) / self.sample_rate
        return FrameSpec(self.name, weights, layer, self.config["hidden_size"], shift)

    def tensors(self) -> dict[str, "Tensor"]:
        """The weights, memory-mapped, named as in a bare encoder: a CTC or pre-training wrapper's prefix goes."""
        import safetensors.torch
        import torch

        tensors = {}
        for file in self.files:
            try:
                if file.suffix == ".safetensors":
                    tensors.update(safetensors.torch.load_file(file))
                else:
                    tensors.update(torch.load(file, map_location="cpu", weights_only=True))
            except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
                raise EspressoError(f"{file} is damaged, or holds more than weights.", "Fetch it again.") from None
        return {key.removeprefix(f"{self.config['model_type']}."): value for key, value in tensors.items()}


def _weight_files(folder: Path) -> list[Path]:
    """None unless all are there."""
    for file in (folder / name for name in _WEIGHTS):
        if file.exists():
            names = set(read_json(file)["weight_map"].values()) if file.suffix == ".json" else {file.name}
            return [folder / name for name in sorted(names)] if all((folder / n).exists() for n in names) else []
    return []


def _from_hub(name: str) -> Path:
    """The cached copy if it is whole, so that a rerun needs no network and keeps its weights."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str) and _weight_files(Path(cached).parent):
            return Path(cached).parent
        # The weights come last: once they are there, the rest is too.
        folder = Path(hub.snapshot_download(name, allow_patterns=list(_SETTINGS)))
        for pattern in ("model*.safetensors*", "pytorch_model*.bin*"):
            if not _weight_files(folder):
                hub.snapshot_download(name, allow_patterns=[pattern])
        return folder
    except Exception as error:  # The hub's errors, and its HTTP library's, have no common base.
        raise EspressoError(
            f"{name} is no folder here, and the Hugging Face hub did not give it: {str(error).strip().splitlines()[0]}",
            "Check the name and the network, or download the model elsewhere and give its folder.",
        ) from None
