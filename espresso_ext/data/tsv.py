"""fairseq's audio lists: a root folder, then `relative path<TAB>samples` on each line."""

import re
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.data.audio import Audio
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines, write_lines


@dataclass(frozen=True)
class Tsv:
    path: Path
    root: str
    names: list[str]
    samples: list[int | None]

    @classmethod
    def read(cls, path: Path) -> "Tsv":
        lines = list(read_lines(path))
        # A blank first line is an empty root, for rows that hold whole paths.
        root = lines.pop(0)[1] if lines and (lines[0][0] == 1 or "\t" not in lines[0][1]) else ""
        if "\t" in root or not lines:
            raise EspressoError(
                f"{path} is no root line with utterances below it.",
                "Write the audio's folder on line 1, and then `relative path<TAB>samples` for each file.",
            )
        names, samples, has_tabs = [], [], any("\t" in line for _, line in lines)
        for number, line in lines:
            name, *rest = (_unquoted(field) for field in line.split("\t"))
            if not rest and (has_tabs or re.search(r"[ ,;|]\d+$", name)):
                raise EspressoError(
                    f"{path}, line {number}: {line[:80]!r} has no tab.",
                    "Put one before the samples, or remove the line if it names no recording.",
                )
            names.append(name)
            samples.append(int(rest[0]) if rest and rest[0].isdecimal() else None)
        return cls(path, _unquoted(root), names, samples)

    def audio(self) -> list[Audio]:
        """The recordings, each with its header checked."""
        audio = [Audio.of_file(name, Path(self.root, name)) for name in self.names]
        for each in audio:
            each.duration()
        return audio

    def write(self) -> None:
        rows = (
            name if count is None else f"{name}\t{count}" for name, count in zip(self.names, self.samples, strict=True)
        )
        write_lines(self.path, [self.root, *rows])


def _unquoted(field: str) -> str:
    return re.sub(r'^"(.*)"$', r"\1", field.strip())
