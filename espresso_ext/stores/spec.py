"""The description of frames that every store, quantizer and model holds, so that a mismatch is refused."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.values import Layers, layers_of

NO_TARGET = -100
"""The label of a frame that has none. torch's losses skip it."""
MAX_DRIFT = 2
"""The frames by which two front ends' lengths may differ, since they treat the last frame differently."""
_WINDOW_SECONDS = 0.025


def lasts_as_long(frames: int, frame_shift: float, seconds: float) -> bool:
    """Whether audio of this many seconds can have this many frames."""
    return (
        -MAX_DRIFT * frame_shift - _WINDOW_SECONDS <= frames * frame_shift - seconds <= MAX_DRIFT * frame_shift + 1e-6
    )


@dataclass(frozen=True)
class CodeSpec:
    """The quantizer that made a store's tokens."""

    type: str
    num_codebooks: int
    codebook_size: int
    id: str
    duration_penalty: float = 0.0
    """The cost of each change of code with which the codes were chosen."""

    def __str__(self) -> str:
        penalty = f" with duration penalty {self.duration_penalty:g}" if self.duration_penalty else ""
        return f"{self.type} {self.num_codebooks}x{self.codebook_size} ({self.id[:8]}){penalty}"

    def same_quantizer(self, other: "CodeSpec | None") -> bool:
        """Whether the two differ at most in their duration penalties."""
        return other is not None and replace(other, duration_penalty=self.duration_penalty) == self


@dataclass(frozen=True)
class FrameSpec:
    """Two specs are equal when their frames are interchangeable. The encoder's weights are compared, not its name."""

    encoder: str = field(compare=False)
    weights: str
    layer: Layers
    dim: int
    """The values in a frame of features, for all its layers together."""
    frame_shift: float
    codes: CodeSpec | None = None
    narrow_rate: int | None = field(default=None, compare=False)
    """The audio's sample rate, if it left fbank's top bins empty. A model of such frames fails on wide-band audio."""

    @classmethod
    def foreign(cls, dim: int, frame_shift: float | None = None) -> "FrameSpec":
        """The spec of another tool's file, which names no encoder. The usual encoders give a frame every 20 ms."""
        return cls("", "", 0, dim, frame_shift or 0.02)

    @property
    def is_foreign(self) -> bool:
        return not self.weights

    @property
    def num_streams(self) -> int:
        """The number of layers that lie side by side in a frame."""
        return len(layers_of(self.layer))

    @property
    def bit_rate(self) -> float | None:
        """The tokens' nominal bits per second. None for features."""
        codes = self.codes
        return codes.num_codebooks * math.log2(codes.codebook_size) / self.frame_shift if codes else None

    def __str__(self) -> str:
        source = f"layer {self.layer} of {self.encoder} (weights {self.weights[:8]})" if self.layer else self.encoder
        source = source or "an unnamed encoder's frames"
        return f"tokens of {self.codes} on {source}" if self.codes else source

    def to_dict(self) -> dict[str, Any]:
        """Optional fields are left out unless they are set, because fingerprints are made from this."""
        optional = ("narrow_rate", "duration_penalty")
        return asdict(
            self, dict_factory=lambda items: {key: each for key, each in items if each or key not in optional}
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "FrameSpec":
        return replace(cls(**stored), codes=stored["codes"] and CodeSpec(**stored["codes"]))

    def check(self, found: "FrameSpec", subject: str, holder: object) -> None:
        """Refuse the frames of `holder`, whose spec is `found`, unless they match this spec.

        `subject` starts the error message, as in "exp/km500 was trained on".
        """
        foreign = self.is_foreign or found.is_foreign
        if found.is_foreign and self.codes and found.dim == self.codes.num_codebooks:
            raise EspressoError(
                f"{subject} {self}, but {holder} does not name its quantizer.", "Give stage 5's own store of tokens."
            )
        if foreign and found.dim != self.dim:
            raise EspressoError(
                f"{subject} {self} of dimension {self.dim}, but {holder} holds {found} of dimension {found.dim}.",
                "Give frames of the same encoder and layer, or train on these frames.",
            )
        if foreign and not self.codes and not found.codes:
            warn(f"{subject} {self}, and {holder} holds {found}. Only their dimension could be compared.")
        if found == self and found.narrow_rate != self.narrow_rate:
            rates = [f"{each.narrow_rate} Hz" if each.narrow_rate else "wide-band" for each in (self, found)]
            warn(f"{subject} fbank of {rates[0]} audio, but {holder} is of {rates[1]} audio. Resample it to match.")
        if found == self or (foreign and found.codes == self.codes):
            return
        if found.weights != self.weights and not foreign:
            remedy = f"Use --encoder {self.encoder} --layer {self.layer}"
        elif found.layer != self.layer and not foreign:
            remedy = f"Use --layer {self.layer}"
        elif self.codes and self.codes.same_quantizer(found.codes):
            remedy = f"Tokenize with --duration-penalty {self.codes.duration_penalty:g}"
        elif self.codes and found.codes:
            remedy = "Tokenize every set with the same quantizer"
        else:
            remedy = "Give tokens in place of features" if self.codes else "Give features in place of tokens"
        raise EspressoError(f"{subject} {self}, but {holder} holds {found}.", f"{remedy}, or train on these frames.")
