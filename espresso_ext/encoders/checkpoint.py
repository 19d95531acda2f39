"""A pretrained encoder's files: a hub name, transformers' folder or fairseq's file. Only the last loads torch."""

import math
import os
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espresso_ext.encoders import fairseq_files
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, digest_files, read_json
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from torch import Tensor

FBANK = "fbank"
KINDS = dict.fromkeys(("wav2vec2", "hubert", "wavlm", "data2vec-audio"), "wav2vec2:Wav2Vec2")
KINDS |= {"whisper": "whisper:Whisper", FBANK: "fbank:FilterBank"}
"""Each model type's module and class."""
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json")
_SUPPORTED = {
    "hidden_act": "gelu",
    "activation_function": "gelu",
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
    warnings: list[str] = field(default_factory=list)
    epsilon: float = 1e-7
    """Added to that variance. fairseq's is larger than transformers', which shows in quiet audio."""

    @classmethod
    def open(cls, name: str) -> "Checkpoint":
        if name == FBANK:
            return cls(name, {"model_type": FBANK, "hidden_size": 80, "conv_stride": [160]}, [], 16000, False)
        is_local = Path(name).exists() or name.startswith((".", "/")) or name.endswith(".pt")
        name = os.path.abspath(name) if is_local else name  # noqa: PTH100 (a link's own name is kept)
        if is_local and (Path(name).is_file() or name.endswith(".pt")):
            config, rate, normalize = fairseq_files.read_config(Path(name))
            return cls(name, config | {"fairseq": True}, [Path(name)], rate, normalize, epsilon=1e-5)
        folder = Path(name) if is_local else _from_hub(name)
        files = _weight_files(folder)
        if not files or not (folder / "config.json").exists():
            raise EspressoError(
                f"{name} is not a folder with config.json and model.safetensors or pytorch_model.bin.",
                "Give a hub name, a folder written by transformers' save_pretrained, or a fairseq .pt file.",
            )
        config = read_json(folder / "config.json")
        if config.get("model_type") not in KINDS:
            raise EspressoError(f"{name} is a {config.get('model_type')} model.", f"Give one of {', '.join(KINDS)}.")
        for key, value in _SUPPORTED.items():
            if config.get(key, value) != value:
                raise EspressoError(f"{name} has {key} = {config[key]}.", f"Give a model with {key} = {value}.")
        if config["model_type"] == "whisper":
            return cls(name, _whisper_config(config), files, 16000, False)
        if config["model_type"] == "data2vec-audio":
            config |= {"feat_extract_norm": "layer", "do_stable_layer_norm": False}
        audio: dict[str, Any] = {}
        if (folder / "preprocessor_config.json").exists():
            audio = read_json(folder / "preprocessor_config.json")
        elif (folder / "processor_config.json").exists():
            audio = read_json(folder / "processor_config.json").get("feature_extractor", {})
        warnings = [] if audio else [f"{name} has no preprocessor_config.json: assuming 16 kHz, normalised audio."]
        return cls(name, config, files, audio.get("sampling_rate", 16000), audio.get("do_normalize", True), warnings)

    @property
    def dim(self) -> int:
        return self.config["hidden_size"]

    @property
    def hop(self) -> int:
        """Samples from one frame to the next."""
        return math.prod(self.config["conv_stride"])

    @property
    def max_seconds(self) -> float:
        """Whisper has a position for only so many frames."""
        return self.config.get("max_source_positions", math.inf) * self.hop / self.sample_rate

    def check_layer(self, layer: int) -> None:
        """fbank has no layers, and takes any."""
        count = self.config.get("num_hidden_layers")
        if count and not 1 <= layer <= count:
            raise EspressoError(
                f"{self.name} has no layer {layer}.", f"Check the encoder, or give a layer from 1 to {count}."
            )

    def narrow_rate(self, rates: Iterable[int]) -> int | None:
        """That of the spec, for audio at these rates. Learnt encoders cope with a change of bandwidth."""
        narrow = 0
        for rate in () if self.files else rates:
            if rate >= self.sample_rate:
                return None
            narrow = max(narrow, rate)
        return narrow or None

    def spec(self, layer: int) -> FrameSpec:
        self.check_layer(layer)
        weights = digest([digest_files(*self.files), self.normalize, self.sample_rate])
        return FrameSpec(self.name, weights, layer if self.files else 0, self.dim, self.hop / self.sample_rate)

    def tensors(self) -> dict[str, "Tensor"]:
        """The weights, memory-mapped, named as in transformers' bare wav2vec 2.0: a wrapper's prefix goes."""
        if self.config.get("fairseq"):
            return fairseq_files.read_tensors(self.files[0])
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
        prefix = {r"^(model|wav2vec2|hubert|wavlm|data2vec_audio)\.": ""}
        return fairseq_files.renamed(tensors, prefix | fairseq_files.BLOCK_RENAMES)  # Whisper's blocks are fairseq's.


def _whisper_config(config: dict[str, Any]) -> dict[str, Any]:
    return config | {
        "hidden_size": config["d_model"],
        "num_hidden_layers": config["encoder_layers"],
        "num_attention_heads": config["encoder_attention_heads"],
        "conv_stride": [160, 2],
        "do_stable_layer_norm": True,
        "layer_norm_eps": 1e-5,
    }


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
