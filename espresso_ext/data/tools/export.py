"""A data dir in other tools' formats. Each is written as <folder>/<name>.*, and import_data.py reads it back."""

import csv
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import soundfile

from espresso_ext.data.audio import FOR_FFMPEG, SUFFIXES
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.manifests import data_cuts
from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.files import replacing, write_lines

_FAIRSEQ_RATE = 16000


def _files(data: DataDir, stem: Path, rate: int | None) -> Iterator[tuple[Path, int]]:
    """Each utterance's file and samples. Only what the format cannot point to is copied, as FLAC."""
    for number, audio in enumerate(data.audio.values()):
        samples, own_rate, _ = audio.header()
        if audio.is_whole_file and rate in (None, own_rate) and _is_plain(audio.source):
            yield Path(audio.source).absolute(), samples
            continue
        file = Path(f"{stem.absolute()}_audio/{number // 1000}/{audio.utterance.replace('/', '_')}.flac")
        with replacing(file) as temporary, soundfile.SoundFile(temporary, "w", rate or own_rate, 1, "PCM_16") as copy:
            for block in audio.blocks(rate or own_rate):
                copy.write(block.clip(-1, 1))
            samples = copy.frames
        yield file, samples


def _is_plain(name: str) -> bool:
    return "\t" not in name and Path(name).suffix.lower() in SUFFIXES - FOR_FFMPEG


def _fairseq(data: DataDir, stem: Path) -> Path:
    files, samples = zip(*_files(data, stem, _FAIRSEQ_RATE), strict=True)
    root = os.path.commonpath([file.parent for file in files])
    tsv = Tsv(Path(f"{stem}.tsv"), root, [str(file.relative_to(root)) for file in files], list(samples))
    if (data.path / "text").exists():
        text = data.text().values()
        write_lines(Path(f"{stem}.wrd"), map(" ".join, text))
        write_lines(Path(f"{stem}.ltr"), (" ".join("".join(f"{word}|" for word in words)) for words in text))
    tsv.write()
    return tsv.path


def _lhotse(data: DataDir, stem: Path) -> Path:
    from lhotse import CutSet, RecordingSet, SupervisionSet

    cuts = list(data_cuts(data, data.audio))
    manifests = {
        "recordings": RecordingSet.from_recordings({cut.recording_id: cut.recording for cut in cuts}.values()),
        "supervisions": SupervisionSet.from_segments(cut.supervisions[0].with_offset(cut.start) for cut in cuts),
        "cuts": CutSet.from_cuts(cuts),
    }
    for kind, manifest in manifests.items():
        with replacing(file := stem.with_name(f"{kind}_{stem.name}.jsonl.gz")) as temporary:
            manifest.to_file(temporary)
    return file


def _csv(data: DataDir, stem: Path) -> Path:
    columns = {"id": list(data.audio), "path": [str(file) for file, _ in _files(data, stem, None)]}
    if (data.path / "utt2spk").exists():
        columns["speaker"] = list(data.speakers().values())
    if (data.path / "text").exists():
        columns["text"] = [" ".join(words) for words in data.text().values()]
    with (
        replacing(file := Path(f"{stem}.csv")) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as table,
    ):
        csv.writer(table).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return file


EXPORTERS: dict[str, Callable[[DataDir, Path], Path]] = {"fairseq": _fairseq, "lhotse": _lhotse, "csv": _csv}
