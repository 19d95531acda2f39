"""The settings of a quantizer's training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from espresso_ext.quantizers.kinds import MAX_CODEBOOKS, check_number, check_option, check_sizes, find_kind
from espresso_ext.quantizers.repcodec.config import read_config
from espresso_ext.runtime.errors import EspressoError

_MAX_SEED = (1 << 64) - 1
_MAX_MEGABYTES = 1 << 24


@dataclass(frozen=True)
class QuantizerSettings:
    type: str
    num_codebooks: int = 0
    """For each stream. 0 stands for the kind's default until `completed` is called."""
    codebook_size: int = 0
    seed: int = 0
    max_memory: int = 1024
    """Megabytes for the sample of frames."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The kind's own options. `completed` adds those that have a default."""
    num_streams: int = 1
    """The number of layers that lie side by side in a frame."""

    def completed(self, dim: int) -> "QuantizerSettings":
        """The checked settings for frames of this dimension, with the defaults filled in."""
        kind, streams = find_kind(self.type), check_number("num_streams", self.num_streams, 1, MAX_CODEBOOKS)
        if dim % streams:
            raise EspressoError(
                f"frames of dimension {dim} cannot be split into {streams} streams.", "Give the number of their layers."
            )
        dim //= streams
        defaults = [(name, option.default) for name, option in kind.options.items()]
        given = {name: value for name, value in (*defaults, *self.options.items()) if value is not None}
        options = {name: check_option(self.type, name, value) for name, value in given.items()}
        books = size = 0
        if "config" in options:  # RepCodec's YAML has default sizes of its own.
            shape, _ = read_config(options["config"], dim)
            books, size = shape.codebook_num, shape.codebook_size
        books, size = check_sizes(self.type, self.num_codebooks or books, self.codebook_size or size, None, streams)
        if options.get("layout") == "product" and books > dim:
            raise EspressoError(
                f"{books} product codebooks cannot share frames of dimension {dim}.",
                f"Give at most {dim} for --num-codebooks.",
            )
        seed = check_number("seed", self.seed, 0, _MAX_SEED)
        max_memory = check_number("max_memory", self.max_memory, 1, _MAX_MEGABYTES)
        return QuantizerSettings(self.type, books, size, seed, max_memory, options, streams)

    def recorded(self) -> dict[str, Any]:
        """The settings as step.json holds them. Files are recorded by their contents instead, as inputs.

        The number of streams follows from the features.
        """
        shared = {name: value for name, value in vars(self).items() if name not in ("options", "num_streams")}
        own = find_kind(self.type).options.items()
        return shared | {name: self.options.get(name) for name, option in own if option.type is not Path}

    def frames_in_memory(self, dim: int) -> int:
        """The number of float32 frames that fit in `max_memory`."""
        return (self.max_memory << 20) // (4 * dim)
