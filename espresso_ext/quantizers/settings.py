"""What shapes a trained quantizer."""

from dataclasses import dataclass, replace
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError

LAYOUTS = ("residual", "product")
MAX_CODEBOOKS, MAX_CODEBOOK_SIZE = 32, 1 << 16
MAX_MVQ_CODES = 8192
"""In all the codebooks together. The search keeps a score for every pair of them."""
MAX_BEAM = 256
DEFAULT_SIZES = {"kmeans": (1, 500), "mvq": (4, 256), "repcodec": (1, 1024)}
_OWNERS = {"layout": "kmeans", "steps": "repcodec", "width": "repcodec", "config": "repcodec"}


@dataclass(frozen=True)
class QuantizerSettings:
    type: str
    num_codebooks: int = 0
    codebook_size: int = 0
    seed: int = 0
    max_memory: int = 1024
    """Megabytes for the sample of frames."""
    layout: str | None = None
    steps: int | None = None
    width: int | None = None
    config: Path | None = None

    def completed(self, dim: int) -> "QuantizerSettings":
        """With the type's own sizes where none are given, and checked."""
        for name, owner in _OWNERS.items():
            if getattr(self, name) and self.type != owner:
                raise EspressoError(f"--{name} is not an option of {self.type}.", f"Drop it, or give --type {owner}.")
        books, size = DEFAULT_SIZES[self.type]
        if self.config:
            from espresso_ext.quantizers.repcodec_config import read_config

            shape = read_config(self.config, dim)[0]
            books, size = shape.codebook_num, shape.codebook_size
        books, size = self.num_codebooks or books, self.codebook_size or size
        if size > MAX_CODEBOOK_SIZE:
            raise EspressoError(f"--codebook-size {size} is past the limit.", f"Give at most {MAX_CODEBOOK_SIZE}.")
        most = min(MAX_CODEBOOKS, dim) if self.layout == "product" else MAX_CODEBOOKS
        if books > most:
            raise EspressoError(f"--num-codebooks {books} is past the limit.", f"Give at most {most}.")
        if self.type == "mvq" and books * size > MAX_MVQ_CODES:
            raise EspressoError(
                f"{books} codebooks of {size} are past mvq's limit of {MAX_MVQ_CODES} codes in all.",
                "Lower --codebook-size or --num-codebooks, or give --type kmeans.",
            )
        return replace(self, num_codebooks=books, codebook_size=size)

    def frames_in_memory(self, dim: int) -> int:
        return (self.max_memory << 20) // (4 * dim)
