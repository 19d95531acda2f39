"""Kaldi's data dir: reading, checking and writing one."""

import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.data.ids import file_ids
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import Fingerprint, digest, digest_files, is_unprintable, require
from espresso_ext.runtime.ownership import publishing

RESERVED_WORDS = frozenset({"<s>", "</s>", "<eps>", "#0"})
SPEED_PREFIX = re.compile(r"^sp(\d+\.\d+)-")
"""What Kaldi puts before the utterance and speaker ids of a speed-perturbed copy."""
_KNOWN_TABLES = (
    *("segments", "text", "utt2spk", "utt2dur", "utt2source", "utt2split", "utt2lang", "utt2uniq", "utt2num_frames"),
    *("feats.scp", "vad.scp", "wav.scp", "reco2dur", "reco2file_and_channel", "spk2gender", "cmvn.scp"),
)
_OTHER_TABLES = re.compile(r"(?!spk2utt$)(utt|spk|reco)2[\w-]+(\.scp|\.txt)?")
"""Any other utt2*, spk2* or reco2* file, but not a copy such as utt2spk.bak. spk2utt is made from utt2spk."""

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

    def speakers_if_any(self) -> dict[str, str]:
        """Each utterance's speaker, or {} if the data dir has no utt2spk."""
        return self.speakers() if (self.path / "utt2spk").exists() else {}

    def text(self) -> dict[str, list[str]]:
        text = {key: value.split() for key, value in self._by_utterance("text", "utterance [words...]").items()}
        for utterance, words in text.items():
            if bad := [word for word in words if word in RESERVED_WORDS or is_unprintable(word)]:
                raise EspressoError(
                    f"{self.path / 'text'}, utterance {utterance}: {bad[0]!r} is reserved or unprintable.",
                    "Remove it from the transcript.",
                )
        return text

    def files(self, *tables: str) -> list[Path]:
        """The paths of these tables, and of those that list the utterances."""
        return [self.path / name for name in ("wav.scp", "segments", *tables) if (self.path / name).exists()]

    def audio_id(self) -> str:
        """A fingerprint of the utterances' audio, wherever it lies."""
        return Fingerprint(audio_id(self.audio.values()), self.files())

    def text_id(self) -> str:
        return digest(self.text(), self.files("text"))

    def speakers_id(self) -> str:
        return digest(self.speakers_if_any(), self.files("utt2spk"))

    def tables_id(self) -> str:
        """A fingerprint of every table that `read_tables` reads."""
        names = table_names(self.path)
        return digest([names, digest_files(*(self.path / name for name in names))])

    def id(self) -> str:
        """A fingerprint of the audio with its paths, the speakers and the transcripts."""
        return digest([self.audio_id(), digest_files(*self.files("text", "utt2spk"))])

    def durations(self) -> dict[str, float]:
        """Each utterance's seconds, read from the audio, so that a bad file is found before any long work."""
        return durations(self.audio)

    def stated_durations(self) -> dict[str, float]:
        """The rounded seconds in `utt2dur`, or the audio's own if that file is missing or cannot be read."""
        return self._stated_durations

    @cached_property
    def _stated_durations(self) -> dict[str, float]:
        with suppress(EspressoError, ValueError):
            return {key: float(value) for key, value in self._by_utterance("utt2dur", "utterance seconds").items()}
        return self.durations()

    def validate(self, needs_text: bool = True) -> str:
        """Check every table and each recording's header, and return a summary."""
        speakers = self.speakers() if needs_text else self.speakers_if_any()
        if (needs_text or (self.path / "text").exists()) and not any(self.text().values()):
            warn(f"every transcript in {self.path / 'text'} is empty.")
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
        if not table:
            raise EspressoError(f"{self.path / name} is empty.", f"Write a line of `{layout}` for each utterance.")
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
                f"Give files, as in {paths[0]}/*.wav or {paths[0]}/*.parquet, or make a data dir with import_data.py.",
            )
        return DataDir(paths[0]).audio
    return {key: Audio.of_file(key, file) for key, file in zip(file_ids(paths), paths, strict=True)}


def same_utterances(these: Collection[str], name: object, those: Collection[str], other: object) -> None:
    """Refuse two sets of ids that differ. `name` and `other` say in the message what holds them."""
    extra, lacking = sorted(set(these) - set(those)), sorted(set(those) - set(these))
    if extra or lacking:
        faults = [f"{verb} {some(keys, 3)}" for verb, keys in (("lacks", lacking), ("also has", extra)) if keys]
        if not (extra and lacking):
            faults.append(f"shares {some(sorted(set(these) & set(those)), 3) or 'no ids'} with it")
        raise EspressoError(
            f"{name} does not match {other}: it {'; it '.join(faults)}.",
            "Give both the same utterances, as fix_data_dir.py does for a data dir. Then run the later stages again.",
        )


def unperturbed(name: str) -> str:
    """The id of the utterance or speaker of which this is a speed-perturbed copy, or else the id itself."""
    return SPEED_PREFIX.sub("", name)


def speaker_table(speakers: dict[str, str]) -> dict[str, str]:
    """The `spk2utt` table for an `utt2spk` table."""
    groups: dict[str, list[str]] = {}
    for utterance in sorted(speakers):
        groups.setdefault(speakers[utterance], []).append(utterance)
    return {speaker: " ".join(utterances) for speaker, utterances in groups.items()}


def table_names(folder: Path) -> list[str]:
    """The tables that a data dir has, except spk2utt."""
    others = sorted(file.name for file in folder.iterdir() if _OTHER_TABLES.fullmatch(file.name))
    return [name for name in dict.fromkeys([*_KNOWN_TABLES, *others]) if (folder / name).is_file()]


def keyed_by(table: str) -> str:
    """What a table's keys are: "utterance", "recording" or "speaker"."""
    if table == "wav.scp" or table.startswith("reco2"):
        return "recording"
    return "speaker" if table == "cmvn.scp" or table.startswith("spk2") else "utterance"


def read_tables(folder: Path) -> Tables:
    """Every table of a data dir, except spk2utt."""
    return {name: read_table(folder / name, "key [value...]") for name in table_names(folder)}


def keep(tables: Tables, utterances: Collection[str]) -> Tables:
    """The tables with only the lines of these utterances, their recordings and their speakers."""
    utterances = set(utterances)
    recordings = {tables["segments"][key].split()[0] for key in utterances} if "segments" in tables else utterances
    speakers = {tables.get("utt2spk", {}).get(key, key) for key in utterances}
    wanted = {"utterance": utterances, "recording": recordings, "speaker": speakers}
    return {name: {key: table[key] for key in wanted[keyed_by(name)] if key in table} for name, table in tables.items()}


def write_tables(folder: Path, tables: Tables) -> None:
    """Write each table, and spk2utt if there is an utt2spk."""
    inverse = {"spk2utt": speaker_table(tables["utt2spk"])} if "utt2spk" in tables else {}
    for name, table in (tables | inverse).items():
        write_table(folder / name, table)


def write_data_dir(path: Path, utterances: Iterable[Utterance]) -> None:
    """Write a corpus's data dir. A table that the user has edited since the last call is kept."""
    by_id: dict[str, Utterance] = {}
    for each in utterances:
        if by_id.setdefault(each.id, each) is not each:
            raise EspressoError(f"{each.audio} and {by_id[each.id].audio} share the id {each.id}.", "Keep only one.")
    files = {each.segment[0] if each.segment else key: str(each.audio.resolve()) for key, each in by_id.items()}
    tables = {
        "wav.scp": files,
        "utt2spk": {key: each.speaker for key, each in by_id.items()},
        "text": {key: " ".join(each.words) for key, each in by_id.items()},
    }
    if segments := {key: "{} {:.3f} {:.3f}".format(*each.segment) for key, each in by_id.items() if each.segment}:
        tables["segments"] = segments
    with publishing(path, outdated=["segments"]) as staged:
        write_tables(staged, tables)
