"""Kaldi's data dir: reading, checking and writing one."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.ids import file_ids
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files, is_unprintable, require

RESERVED_WORDS = frozenset({"<s>", "</s>", "<eps>", "#0"})
BY_UTTERANCE = (
    *("segments", "text", "utt2spk", "utt2dur", "utt2source", "utt2split"),
    *("utt2lang", "utt2uniq", "utt2num_frames", "feats.scp", "vad.scp"),
)
BY_RECORDING = ("wav.scp", "reco2dur", "reco2file_and_channel")
TABLES = (*BY_UTTERANCE, *BY_RECORDING, "spk2gender", "cmvn.scp")
"""The last two are by speaker. `spk2utt` is made from `utt2spk`."""

Tables = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Utterance:
    id: str
    speaker: str
    audio: Path
    words: list[str]
    segment: tuple[str, float, float] | None = None
    """The recording's id, a start and an end. The utterances of a data dir all have one, or none does."""


class DataDir:
    """Only `wav.scp` is read at first: features and tokens need no speakers or transcripts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        recordings = read_table(require(path / "wav.scp", "the data dirs", 1), "recording file-or-command...")
        if (path / "segments").exists():
            segments = read_table(path / "segments", "utterance recording start end [channel]")
            self.audio = {
                key: parse_segment(key, value, recordings, path / "segments") for key, value in segments.items()
            }
            self.recording_of = {key: value.split()[0] for key, value in segments.items()}
        else:
            self.audio = {key: Audio(key, source) for key, source in recordings.items()}
            self.recording_of = {key: key for key in recordings}
        if not self.audio:
            raise EspressoError(f"{path} has no utterances.", "List the recordings in its wav.scp.")

    def speakers(self) -> dict[str, str]:
        return self._by_utterance("utt2spk", "utterance speaker")

    def text(self) -> dict[str, list[str]]:
        text = {key: value.split() for key, value in self._by_utterance("text", "utterance [words...]").items()}
        for utterance, words in text.items():
            if bad := [word for word in words if word in RESERVED_WORDS or is_unprintable(word)]:
                raise EspressoError(
                    f"{self.path / 'text'}, utterance {utterance}: {bad[0]!r} is reserved or unprintable.",
                    "Remove it from the transcript.",
                )
        return text

    def audio_id(self) -> str:
        return digest([audio.identity() for audio in self.audio.values()])

    def id(self) -> str:
        """Of the audio, the speakers and the transcripts."""
        tables = (self.path / name for name in ("segments", "text", "utt2spk"))
        return digest([self.audio_id(), digest_files(*filter(Path.exists, tables))])

    def durations(self) -> dict[str, float]:
        """Seconds, from the audio itself, so that a missing or truncated file is found before any long work."""
        return durations(self.audio)

    def stated_durations(self) -> dict[str, float]:
        """Those of `utt2dur`, if it is there and can be read. They may be rounded."""
        with suppress(EspressoError, ValueError):
            return {key: float(value) for key, value in self._by_utterance("utt2dur", "utterance seconds").items()}
        return self.durations()

    def validate(self, needs_text: bool = True) -> str:
        """Check every table and each recording's header, and return a summary."""
        speakers = self.speakers() if needs_text or (self.path / "utt2spk").exists() else {}
        if needs_text or (self.path / "text").exists():
            self.text()
        if (self.path / "spk2utt").exists():
            listed = read_table(self.path / "spk2utt", "speaker utterances...")
            listed = {speaker: " ".join(sorted(value.split())) for speaker, value in listed.items()}
            if wrong := listed.items() ^ speaker_table(speakers).items():
                raise EspressoError(
                    f"{self.path / 'spk2utt'} and utt2spk disagree on speaker {min(wrong)[0]}.",
                    "Correct spk2utt, or delete it: the steps need only utt2spk.",
                )
        for name in ("utt2dur", "utt2num_frames", "utt2lang", "utt2uniq"):
            if (self.path / name).exists():
                self._by_utterance(name, "utterance value")
        minutes = sum(self.durations().values()) / 60
        return f"{len(self.audio)} utterances, {minutes:.1f} minutes, speakers: {len(set(speakers.values()))}"

    def _by_utterance(self, name: str, layout: str) -> dict[str, str]:
        table = read_table(require(self.path / name, "the data dirs", 1), layout)
        same_utterances(table, self.path / name, self.audio, f"the audio of {self.path}")
        return table


def parse_segment(utterance: str, value: str, recordings: dict[str, str], file: object) -> Audio:
    recording, *times = value.split()
    channel = int(times.pop()) if len(times) == 3 and times[2].isdecimal() else None
    where = f"{file}, utterance {utterance}"
    if not recordings.get(recording):
        raise EspressoError(f"{where}: wav.scp has no {recording}.", "Add the recording, or remove the segment.")
    try:
        start, end = map(float, times)
    except ValueError:
        start = end = math.nan
    if not (0 <= start < end < math.inf or (0 <= start < math.inf and end == -1)):
        raise EspressoError(
            f"{where}: {' '.join(times)} is not a start and a later end.", "Give seconds, as in `0.5 2.25`."
        )
    return Audio(utterance, recordings[recording], start, None if end == -1 else end, channel)


def find_audio(paths: list[Path]) -> dict[str, Audio]:
    """The utterances of one data dir, or an utterance for each audio file."""
    if len(paths) == 1 and paths[0].is_dir():
        if not (paths[0] / "wav.scp").exists():
            raise EspressoError(
                f"{paths[0]} has no wav.scp.",
                f"Give files, as in {paths[0]}/*.wav, or make a data dir with import_data.py.",
            )
        return DataDir(paths[0]).audio
    return {key: Audio.of_file(key, file) for key, file in zip(file_ids(paths), paths, strict=True)}


def same_utterances(these: Collection[str], name: object, those: Collection[str], other: object) -> None:
    extra, lacking = sorted(set(these) - set(those)), sorted(set(those) - set(these))
    if extra or lacking:
        faults = [f"{verb} {some(keys, 3)}" for verb, keys in (("lacks", lacking), ("also has", extra)) if keys]
        raise EspressoError(
            f"{name} does not match {other}: it {'; it '.join(faults)}.",
            "Give both the same utterances, as fix_data_dir.py does for a data dir. Then run the later stages again.",
        )


def speaker_table(speakers: dict[str, str]) -> dict[str, str]:
    """`spk2utt`, from `utt2spk`."""
    groups: dict[str, list[str]] = {}
    for utterance in sorted(speakers):
        groups.setdefault(speakers[utterance], []).append(utterance)
    return {speaker: " ".join(utterances) for speaker, utterances in groups.items()}


def write_tables(folder: Path, tables: Tables) -> None:
    for name, table in (
        tables | ({"spk2utt": speaker_table(tables["utt2spk"])} if "utt2spk" in tables else {})
    ).items():
        write_table(folder / name, table)


def write_data_dir(path: Path, utterances: Iterable[Utterance]) -> None:
    by_id: dict[str, Utterance] = {}
    for each in utterances:
        if by_id.setdefault(each.id, each) is not each:
            raise EspressoError(f"{each.audio} and {by_id[each.id].audio} share the id {each.id}.", "Keep only one.")
    write_tables(path, {"utt2spk": {key: each.speaker for key, each in by_id.items()}})
    write_table(path / "text", {key: " ".join(each.words) for key, each in by_id.items()})
    files = {each.segment[0] if each.segment else key: each.audio for key, each in by_id.items()}
    write_table(path / "wav.scp", {key: file.resolve() for key, file in files.items()})
    if segments := {key: "{} {:.3f} {:.3f}".format(*each.segment) for key, each in by_id.items() if each.segment}:
        write_table(path / "segments", segments)
    else:
        (path / "segments").unlink(missing_ok=True)
