"""Finding and describing a pretrained encoder: a hub name, a transformers folder or a fairseq file.

Only opening a fairseq file loads torch.
"""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espresso_ext.encoders.checkpoints import fairseq_files, transformers_files
from espresso_ext.encoders.checkpoints.fingerprints import digest_large_files
from espresso_ext.encoders.checkpoints.hub import fetch_model
from espresso_ext.encoders.checkpoints.kinds import FBANK, KINDS, Kind
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.values import Layers, layers_of
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from torch import Tensor

MAX_WHOLE_SECONDS = 600
"""No longer utterance is encoded whole, because attention's cost is quadratic in its length."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: dict[str, Any]
    files: list[Path]
    """The files of the weights. fbank has none."""
    sample_rate: int
    normalize: bool
    """Whether the model expects each waveform at zero mean and unit variance."""
    warnings: list[str] = field(default_factory=list)
    epsilon: float = 1e-7
    """Added to the waveform's variance. fairseq's is larger than transformers', which matters in quiet audio."""
    config_id: str | None = None
    """A fingerprint of the model's config files, which the spec does not cover. fbank has none."""
    readers: dict[str, Callable[[], "Tensor"]] | None = field(default=None, compare=False, repr=False)
    """If it is set, `tensors` gives this and opens no file."""
    lowest_layer: int = 1
    """Users count the layers from 1. Adapting every block needs the input of the first, which is layer 0."""

    @classmethod
    def open(cls, name: str) -> "Checkpoint":
        if name == FBANK:
            return cls(name, {"model_type": FBANK, "hidden_size": 80, "conv_stride": [160]}, [], 16000, False)
        if not (Path(name).exists() or name.startswith((".", "/")) or name.endswith(".pt")):
            return cls._from_folder(name, fetch_model(name))
        path = Path(os.path.abspath(name))  # noqa: PTH100 (unlike resolve, this keeps a link's own name)
        if path.is_file() or path.suffix == ".pt":
            config, rate, normalize = fairseq_files.read_config(path)
            return cls(str(path), config | {"fairseq": True}, [path], rate, normalize, [], 1e-5, digest(config))
        return cls._from_folder(str(path), path)

    @classmethod
    def _from_folder(cls, name: str, folder: Path) -> "Checkpoint":
        files = transformers_files.weight_files(folder)
        if not files or not (folder / transformers_files.CONFIG).exists():
            raise EspressoError(
                f"{name} is not a folder with config.json and model.safetensors or pytorch_model.bin.",
                "Give a hub name, a folder written by transformers' save_pretrained, or a fairseq .pt file.",
            )
        config = transformers_files.read_config(folder, name)
        config_file = folder / transformers_files.CONFIG
        if not KINDS[config["model_type"]].has_audio_config:
            return cls(name, config, files, 16000, False, config_id=digest_files(config_file))
        audio = transformers_files.read_audio_config(folder)
        warnings = [] if audio else [f"{name} has no preprocessor_config.json: assuming 16 kHz, normalised audio."]
        audio = transformers_files.AUDIO_DEFAULTS | audio
        config_id = digest_files(config_file, *transformers_files.audio_config_files(folder))
        return cls(name, config, files, audio["sampling_rate"], audio["do_normalize"], warnings, config_id=config_id)

    @property
    def kind(self) -> Kind:
        return KINDS[self.config["model_type"]]

    @property
    def dim(self) -> int:
        return self.config["hidden_size"]

    @property
    def hop(self) -> int:
        """The number of samples from one frame to the next."""
        return math.prod(self.config["conv_stride"])

    @property
    def max_seconds(self) -> float:
        """The longest input that the model is given. Whisper's position embeddings set a lower limit."""
        return min(MAX_WHOLE_SECONDS, self.config.get("max_source_positions", math.inf) * self.hop / self.sample_rate)

    def check_layer(self, layer: Layers) -> None:
        """Refuse a layer that the model does not have. fbank has no layers, and ignores a single one."""
        count, numbers = self.config.get("num_hidden_layers"), layers_of(layer)
        if not count and len(numbers) > 1:
            raise EspressoError(f"{self.name} has no layers to make the streams {layer} of.", "Drop the layer.")
        for number in numbers:
            if count and not self.lowest_layer <= number <= count:
                raise EspressoError(
                    f"{self.name} has no layer {number}.", f"Check the encoder, or give a layer from 1 to {count}."
                )

    def narrow_rate(self, rates: Iterable[int]) -> int | None:
        """`FrameSpec.narrow_rate` for audio at these sample rates: the highest, if all are below fbank's own rate.

        It is None for learnt encoders, which cope with a change of bandwidth.
        """
        narrow = 0
        for rate in () if self.files else rates:
            if rate >= self.sample_rate:
                return None
            narrow = max(narrow, rate)
        return narrow or None

    def spec(self, layer: Layers) -> FrameSpec:
        self.check_layer(layer)
        weights = digest([digest_large_files(self.files), self.normalize, self.sample_rate])
        dim = self.dim * len(layers_of(layer))
        return FrameSpec(self.name, weights, layer if self.files else 0, dim, self.hop / self.sample_rate)

    def tensors(self) -> dict[str, Callable[[], "Tensor"]]:
        """A reader of each weight, under the name that it has in transformers' wav2vec 2.0 without a head."""
        if self.readers:
            return self.readers
        if self.config.get("fairseq"):
            return {name: tensor.detach for name, tensor in fairseq_files.read_tensors(self.files[0]).items()}
        readers = {name: read for file in self.files for name, read in transformers_files.read_tensors(file).items()}
        return self.renamed(readers)

    def renamed(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """From the names in a transformers file to those of `tensors`."""
        prefix = {r"^(model|wav2vec2|wav2vec2_bert|hubert|wavlm|data2vec_audio)\.": ""}
        return fairseq_files.renamed(tensors, {**prefix, **self.kind.renames})
