"""Writing a data dir in other tools' formats, all of which import_data.py reads back."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.fingerprints import audio_files
from espresso_ext.data.manifests import data_cuts
from espresso_ext.data.tables import read_table
from espresso_ext.data.tools.flac import write_flac
from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.ownership import publishing

_FAIRSEQ_RATE = 16000


def export_data(data: DataDir, to: str, stem: Path) -> Path:
    """Write the files that are named after `stem` in a format of `FORMATS`, and return the main one."""
    with publishing(stem.parent, inputs=audio_files(data.audio.values())) as staged:
        return stem.with_name(FORMATS[to](data, stem, staged))


def _fairseq(data: DataDir, stem: Path, staged: Path) -> str:
    files, samples = zip(*_plain_files(data, stem, staged, _FAIRSEQ_RATE), strict=True)
    if (data.path / "text").exists():
        text = data.text().values()
        write_lines(staged / f"{stem.name}.wrd", map(" ".join, text))
        write_lines(staged / f"{stem.name}.ltr", (" ".join("".join(f"{word}|" for word in words)) for words in text))
    tsv_of_files(staged / f"{stem.name}.tsv", files, samples).write()
    return f"{stem.name}.tsv"


def _lhotse(data: DataDir, stem: Path, staged: Path) -> str:
    from lhotse import CutSet

    cuts = CutSet.from_cuts(data_cuts(data, data.audio))
    recordings, supervisions, _ = cuts.decompose()
    for kind, manifest in {"recordings": recordings, "supervisions": supervisions, "cuts": cuts}.items():
        manifest.to_file(staged / f"{kind}_{stem.name}.jsonl.gz")
    return f"cuts_{stem.name}.jsonl.gz"


def _csv(data: DataDir, stem: Path, staged: Path) -> str:
    columns = {"id": list(data.audio), "path": [str(file) for file, _ in _plain_files(data, stem, staged, None)]}
    if speakers := data.speakers_if_any():
        columns["speaker"] = list(speakers.values())
    if (data.path / "utt2split").exists():
        splits = read_table(data.path / "utt2split", "utterance split")
        columns["split"] = [splits.get(key, "train") for key in data.audio]
    if (data.path / "text").exists():
        columns["text"] = [" ".join(words) for words in data.text().values()]
    with (staged / f"{stem.name}.csv").open("w", encoding="utf-8", newline="") as table:
        rows = (map(_as_text, row) for row in zip(*columns.values(), strict=True))
        csv.writer(table).writerows([list(columns), *rows])
    return f"{stem.name}.csv"


def _as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula. The importer removes it again."""
    return re.sub(r"^(?='*[=+\-@\t\r])", "'", cell)


def _plain_files(data: DataDir, stem: Path, staged: Path, rate: int | None) -> Iterator[tuple[Path, int]]:
    """Each utterance's file and its number of samples. Audio that the format cannot point to is copied as FLAC."""
    for number, audio in enumerate(data.audio.values()):
        samples, own_rate, _ = audio.header()
        if audio.is_whole_file and rate in (None, own_rate) and "\t" not in audio.source and audio.is_plain():
            yield Path(audio.source).absolute(), samples
            continue
        name = audio.utterance.replace("%", "%25").replace("/", "%2F")  # No two ids get the same name.
        file = f"{stem.name}_audio/{number // 1000}/{name}.flac"
        yield stem.parent.absolute() / file, write_flac(staged / file, [audio], rate or own_rate)[0]


def tsv_of_files(path: Path, files: Sequence[Path], samples: Sequence[int]) -> Tsv:
    """A fairseq tsv whose root is the deepest folder that holds all the files."""
    root = os.path.commonpath([file.parent for file in files])
    return Tsv(path, root, [str(file.relative_to(root)) for file in files], list(samples))


FORMATS = {"fairseq": _fairseq, "lhotse": _lhotse, "csv": _csv}
"""Each writes its files into `staged`, and returns the name of the main one."""
