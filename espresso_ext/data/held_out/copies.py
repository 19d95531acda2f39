"""Finding the utterances of one set that have audio of another, without decoding all of a large corpus."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.datadir import SPEED_PREFIX, DataDir, unperturbed
from espresso_ext.data.fingerprints import audio_files
from espresso_ext.data.held_out.sounds import Sound, SoundIndex
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, read_json, write_json
from espresso_ext.runtime.home import cache_dir

_VERSION = 2
_DECODED_HOURS = 10
"""Sets of up to this length are decoded whole. Of larger ones, only the utterances that resemble each other are."""
_OVERLAP_SECONDS = 0.3
"""Neighbouring segments of a recording are often padded, and then overlap by less than this."""
_DISTINCTIVE_WORDS = 5
"""Many segments say "thank you", and to compare them would take decoding all their long recordings."""

Pair = tuple["Spoken", "Spoken"]


@dataclass(eq=False)
class Spoken:
    """An utterance, with what its data dir says of it."""

    folder: Path
    audio: Audio
    words: str
    original: str
    """The utterance of which it is a perturbed copy, or its own id."""
    stated_seconds: str

    @property
    def id(self) -> str:
        return self.audio.utterance

    @cached_property
    def seconds(self) -> float:
        """Its duration, or a guess if only decoding would give that."""
        if self.audio.end is not None:
            return self.audio.end - self.audio.start
        with suppress(ValueError):
            return float(self.stated_seconds)
        with suppress(EspressoError, OSError):
            return durations({self.id: self.audio}, rough=True)[self.id]
        return math.nan


def utterances_of(data: DataDir) -> dict[str, Spoken]:
    words, originals, seconds = (_table_if_any(data.path / name) for name in ("text", "utt2uniq", "utt2dur"))
    return {
        key: Spoken(data.path, audio, words.get(key, ""), originals.get(key) or unperturbed(key), seconds.get(key, ""))
        for key, audio in data.audio.items()
    }


def find_copies(sets: Sequence[Sequence[Spoken]]) -> dict[Spoken, Spoken]:
    """Each utterance that has audio of an earlier set, with the utterance there. The answer is cached.

    Digital silence is no copy. Audio that cannot be read is compared by its path only, and other steps refuse it.
    """
    everyone = [each for part in sets for each in part]
    stamps = {source: _stamps(audio) for source, audio in {each.audio.source: each.audio for each in everyone}.items()}
    facts = [digest([vars(each.audio), stamps[each.audio.source], each.words, each.original]) for each in everyone]
    entry = cache_dir() / "copies" / digest([_VERSION, list(map(len, sets)), facts])
    with suppress(OSError, EspressoError):
        return {everyone[copy]: everyone[original] for copy, original in read_json(entry)}
    search = _Search(sets)
    copies = search.copies()
    if search.read_everything:
        number = {each: place for place, each in enumerate(everyone)}
        with suppress(OSError):  # A cache that cannot be written only costs time.
            write_json(entry, [(number[copy], number[original]) for copy, original in copies.items()])
    return copies


class _Search:
    def __init__(self, sets: Sequence[Sequence[Spoken]]) -> None:
        self.set_of = {each: number for number, part in enumerate(sets) for each in part}
        self.last_set = len(sets) - 1
        self.read_everything = True
        self.sources = {each.audio.source: each.audio for each in self.set_of}
        self.place_of = {source: _place(audio) for source, audio in self.sources.items()}

    def copies(self) -> dict[Spoken, Spoken]:
        overlapping = dict(self._overlapping())
        copies = {copy: original for copy, original in overlapping.items() if not self._is_silent(copy)}
        copies |= dict(self._perturbed())
        return dict(self._same_sound(self._worth_decoding())) | copies

    def _overlapping(self) -> Iterator[Pair]:
        """Spans of one file or command that overlap."""
        for group in self._across_sets((self.place_of[each.audio.source], each) for each in self.set_of):
            going_on: list[Spoken] = []
            for each in sorted(group, key=lambda each: each.audio.start):
                going_on = [other for other in going_on if _end(other) > each.audio.start]
                others = (other for other in going_on if self.set_of[other] != self.set_of[each])
                yield from (self._in_order(each, other) for other in others if _overlap(other, each))
                going_on.append(each)

    def _perturbed(self) -> Iterator[Pair]:
        """Copies of one utterance at other speeds, or with other noise."""
        derived = {each.original for each in self.set_of if each.original != each.id}
        families = (((each.original, each.words), each) for each in self.set_of if each.original in derived)
        for first, *others in self._across_sets(families):
            for each in others:
                is_alike = math.isclose(_original_seconds(each), _original_seconds(first), abs_tol=0.01)
                if is_alike and each.id != first.id and self.set_of[each] != self.set_of[first]:
                    yield each, first

    def _worth_decoding(self) -> Iterable[Spoken]:
        """Of a large corpus, the utterances of files that look alike, and those of one duration and transcript."""
        if sum(each.seconds for each in self.set_of if each.seconds > 0) <= _DECODED_HOURS * 3600:
            return self.set_of
        looks = {self.place_of[source]: _look(audio) for source, audio in self.sources.items()}
        files: Counter[int | None] = Counter(look for look in looks.values() if look)
        suspects = {each for each in self.set_of if files[looks[self.place_of[each.audio.source]]] > 1}
        worded = (each for each in self.set_of if _is_distinctive(each))
        suspects.update(*self._across_sets(((each.words, f"{each.seconds:.1f}"), each) for each in worded))
        return [each for each in self.set_of if each in suspects]

    def _same_sound(self, utterances: Iterable[Spoken]) -> Iterator[Pair]:
        index, indexed = SoundIndex(), dict[Sound, Spoken]()
        # A recording's segments come together, so that it is decoded once.
        in_order = sorted(utterances, key=lambda each: (self.set_of[each], each.audio.source))
        for number, part in groupby(in_order, self.set_of.__getitem__):
            held_out = {}
            for each in part:
                if sound := self._sound(each):
                    if original := index.original_of(sound):
                        yield each, indexed[original]
                    if number < self.last_set:
                        held_out[sound] = each
            for sound in held_out:
                index.add(sound)
            indexed |= held_out

    def _across_sets(self, keyed: Iterable[tuple[Hashable, Spoken]]) -> Iterator[list[Spoken]]:
        """The groups of one key that are in more than one set."""
        groups = defaultdict(list)
        for key, each in keyed:
            groups[key].append(each)
        return (group for group in groups.values() if self.set_of[group[0]] != self.set_of[group[-1]])

    def _in_order(self, one: Spoken, other: Spoken) -> Pair:
        return (one, other) if self.set_of[one] > self.set_of[other] else (other, one)

    def _is_silent(self, utterance: Spoken) -> bool:
        sound = self._sound(utterance)
        return sound is not None and not sound.audible_seconds

    def _sound(self, utterance: Spoken) -> Sound | None:
        try:
            return Sound.of(utterance.audio, utterance.words)
        except (EspressoError, OSError):
            self.read_everything = False
            return None


def _table_if_any(file: Path) -> dict[str, str]:
    """A faulty table is left for the step that needs it to refuse."""
    with suppress(EspressoError, OSError):
        return read_table(file, "utterance [value...]")
    return {}


def _stamps(audio: Audio) -> list[tuple[int, ...]]:
    with suppress(EspressoError, OSError):
        statuses = map(Path.stat, audio_files([audio]))
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
    return []


def _place(audio: Audio) -> Hashable:
    """What a recording is, through whichever path or link."""
    with suppress(EspressoError, OSError):
        if not audio.is_command:
            file, offset = audio.locate()
            return file.stat().st_dev, file.stat().st_ino, offset
    return audio.source


def _look(audio: Audio) -> int | None:
    """A hash of a file's size and of some bytes from its middle, which a copy of the file has too."""
    with suppress(EspressoError, OSError):
        if not audio.is_command:
            file, offset = audio.locate()
            with file.open("rb") as content:
                return hash((content.seek(file.stat().st_size // 2), content.read(4096), offset))
    return None


def _is_distinctive(utterance: Spoken) -> bool:
    return len(utterance.words.split()) >= (1 if utterance.audio.end is None else _DISTINCTIVE_WORDS)


def _end(utterance: Spoken) -> float:
    return math.inf if utterance.audio.end is None else utterance.audio.end


def _overlap(first: Spoken, second: Spoken) -> bool:
    """Whether two spans of a recording share more than their padding. `second` starts within `first`."""
    if len({first.audio.channel, second.audio.channel} - {None}) > 1:
        return False
    shorter = min(_end(each) - each.audio.start for each in (first, second))
    return min(_end(first), _end(second)) - second.audio.start > min(_OVERLAP_SECONDS, shorter / 2)


def _original_seconds(utterance: Spoken) -> float:
    speed = SPEED_PREFIX.match(utterance.id)
    return utterance.seconds * (float(speed[1]) if speed else 1)
