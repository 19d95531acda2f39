"""quantizer.json, which describes the arrays in the quantizer.safetensors beside it."""

from dataclasses import dataclass, fields
from pathlib import Path

from espresso_ext.runtime.files import check_version, read_json, write_json
from espresso_ext.runtime.output import finished
from espresso_ext.stores.spec import FrameSpec

VERSION = 4
"""Version 1 has k-means with one codebook, and no `stride` or `precision`. Version 2 has no duration penalty,
`streams` or `beam`. Version 3 clips no outliers."""
HEADER_FILE, ARRAYS_FILE = "quantizer.json", "quantizer.safetensors"


@dataclass(frozen=True)
class Header:
    """The defaults are the values of the files that lack a field, so they must never change."""

    tokens: FrameSpec
    """The spec of its tokens, but with the frame shift of its features."""
    stride: int = 1
    streams: int = 1
    beam: int = 8
    precision: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Header":
        stored = read_json(finished(folder, HEADER_FILE, "the quantizer", 4))
        check_version(folder / HEADER_FILE, stored, VERSION)
        stored["tokens"] = FrameSpec.from_dict(stored["tokens"])
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def to_dict(self) -> dict[str, object]:
        return {"version": VERSION} | vars(self) | {"tokens": self.tokens.to_dict()}

    def write(self, folder: Path) -> None:
        write_json(folder / HEADER_FILE, self.to_dict())
