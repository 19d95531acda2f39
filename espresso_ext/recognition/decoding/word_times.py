"""The frames of each word of a path, from the transitions that its frames take."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.hmms import TransitionModel
from espresso_ext.recognition.decoding.word_lattice import Frames
from espresso_ext.runtime.files import read_lines


class _Phone(NamedTuple):
    number: int
    first: int
    stop: int


class WordTimer:
    """It uses the folder's word_boundary.int, or else its align_lexicon.int, as Kaldi's two word aligners do."""

    def __init__(self, folder: Path, model: TransitionModel) -> None:
        self._transitions = model.transitions
        self.positions: dict[int, str] = {}
        """Each phone's place in a word: begin, internal, end, singleton or nonword."""
        self._lexicon: dict[int, list[list[int]]] = defaultdict(list)
        if (file := folder / "word_boundary.int").exists():
            self.positions = {int(phone): kind for phone, kind in read_table(file, "phone position").items()}
        elif (file := folder / "align_lexicon.int").exists():
            for word, _, *phones in (map(int, line.split()) for _, line in read_lines(file)):
                self._lexicon[word].append(phones)

    def __call__(self, words: Sequence[int], transitions: Sequence[int], output_frames: Sequence[int]) -> list[Frames]:
        """A word that cannot be placed, as at the end of a partial path, lasts from its output to the next one."""
        phones = list(self._phones(transitions))
        spans = list(self._by_position(phones)) if self.positions else self._by_lexicon(words, phones)
        stops = [*output_frames[1:], len(transitions)]
        for first, stop in list(zip(output_frames, stops, strict=False))[len(spans) :]:
            first = max(first, spans[-1][1] if spans else 0)
            spans.append((first, max(first, stop)))
        return spans[: len(words)]

    def _phones(self, transitions: Sequence[int]) -> Iterator[_Phone]:
        first, has_ended = 0, False
        for frame, each in enumerate(map(self._transitions.__getitem__, transitions)):
            if has_ended and (each.source != each.target or each.phone != self._transitions[transitions[first]].phone):
                yield _Phone(self._transitions[transitions[first]].phone, first, frame)
                first, has_ended = frame, False
            has_ended |= each.is_last
        if transitions:
            yield _Phone(self._transitions[transitions[first]].phone, first, len(transitions))

    def _by_position(self, phones: list[_Phone]) -> Iterator[Frames]:
        first = None
        for phone in phones:
            position = self.positions[phone.number]
            if position in ("begin", "singleton"):
                first = phone.first
            if first is not None and (position in ("end", "singleton") or phone is phones[-1]):
                yield first, phone.stop
                first = None

    def _by_lexicon(self, words: Sequence[int], phones: list[_Phone]) -> list[Frames]:
        """The spans of the reading that accounts for the most phones. Word 0 has those that may lie between words."""
        numbers = [phone.number for phone in phones]
        readings: list[dict[int, list[Frames]]] = [{0: []}, *({} for _ in phones)]  # By phones used, then by words.
        for place, here in enumerate(readings):
            for done, spans in list(here.items()):
                for word in (0, *words[done : done + 1]):
                    for said in self._lexicon.get(word, []):
                        if said and numbers[place : (stop := place + len(said))] == said:
                            more = [(phones[place].first, phones[stop - 1].stop)] if word else []
                            readings[stop].setdefault(done + len(more), spans + more)
        last = next(filter(None, reversed(readings)))
        return last[max(last)]
