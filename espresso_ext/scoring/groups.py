"""The WER of groups of utterances, such as children's and adults'."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espresso_ext.data.datadir import DataDir, table_names
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.scoring.comparison import SETS
from espresso_ext.scoring.details import errors_of, read_alignments
from espresso_ext.scoring.group_maps import commonest_spellings, read_groups

GROUP_BY_HELP = "split the WER by a table of the data dirs, such as spk2age, or by a file like it; may be repeated"
UNLISTED = "(not listed)"


@dataclass(frozen=True)
class Grouping:
    """A map such as spk2age, applied to the utterances of dev and test."""

    name: str
    group_of: dict[str, dict[str, str]]
    """For each set, each utterance's group."""

    @classmethod
    def open(cls, name: str, data_dirs: Mapping[str, DataDir]) -> "Grouping":
        """`name` is that of a table in the data dirs or, if they have none of that name, the path of a file."""
        files = {each: data.path / name for each, data in data_dirs.items() if (data.path / name).is_file()}
        if "/" in name or not files:
            files = dict.fromkeys(data_dirs, Path(name))
        if not all(map(Path.is_file, files.values())):
            maps = sorted({each for data in data_dirs.values() for each in table_names(data.path) if "2" in each})
            raise EspressoError(
                f"--group-by {name} is neither a file nor a table of {data_dirs['test'].path}.",
                f"Give a file of `utterance group` or `speaker group` lines, or one of: {', '.join(maps) or 'none'}.",
            )
        found = {each: read_groups(file, data_dirs[each]) for each, file in files.items()}
        if not any(found.values()):
            raise EspressoError(
                f"{next(iter(files.values()))} gives a group for no utterance of dev or test.",
                "Check its name and keys: an utt2* file has `utterance group` lines, and a spk2* file `speaker group`.",
            )
        spelling = commonest_spellings(group for each in found.values() for group in each.values())
        group_of = {
            each: dict.fromkeys(data.audio, UNLISTED)
            | {key: spelling[group] for key, group in found.get(each, {}).items()}
            for each, data in data_dirs.items()
        }
        return cls(Path(name).name, group_of)

    def rows(self, score_dirs: Mapping[str, Path]) -> list[dict[str, Any]]:
        """A row for each group and named system. A set in which the group has no words has None for its figures."""
        figures = {
            (system, name): self._figures(folder / SETS[name], self.group_of[name])
            for system, folder in score_dirs.items()
            for name in SETS
        }
        groups = sorted({group for each in self.group_of.values() for group in each.values()}, key=_natural_order)
        return [
            {"group": group, "system": system} | {name: figures[system, name].get(group) for name in SETS}
            for group in groups
            for system in score_dirs
        ]

    @staticmethod
    def _figures(folder: Path, group_of: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        members: dict[str, dict[str, list[tuple[str, str, str]]]] = {}
        for key, aligned in read_alignments(folder / "wer_details").items():
            members.setdefault(group_of.get(key, UNLISTED), {})[key] = aligned
        errors = {group: errors_of(each) for group, each in members.items()}
        return {
            group: {"words": each.words, "wer": each.wer, "interval": each.interval()}
            for group, each in errors.items()
            if each.words
        }

    def table(self, score_dirs: Mapping[str, Path]) -> str:
        for each, groups in self.group_of.items():
            if lacking := [key for key, group in groups.items() if group == UNLISTED]:
                warn(f"{self.name} gives no group for {len(lacking)} utterances of {each}: {some(lacking, 3)}.")

        def cells(figures: dict[str, Any] | None) -> list[str]:
            if not figures:
                return ["-"] * 3
            return [f"{figures['wer']:.2f}", "{:.1f} to {:.1f}".format(*figures["interval"]), str(figures["words"])]

        lines = [[self.name, "dev WER", "95% interval", "words", "test WER", "95% interval", "words", "system"]]
        lines += [
            [row["group"], *cells(row["dev"]), *cells(row["test"]), row["system"]] for row in self.rows(score_dirs)
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join([group.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), system])
            for group, *figures, system in lines
        )


def _natural_order(group: str) -> tuple[bool, list[str | float], str]:
    """Age 9 comes before age 10, and the utterances with no group come last."""
    parts = re.split(r"(\d+(?:\.\d+)?)", group)
    return group == UNLISTED, [float(part) if place % 2 else part for place, part in enumerate(parts)], group
