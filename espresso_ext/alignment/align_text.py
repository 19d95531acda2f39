"""The step that writes the times of a corpus's sentences, words and phones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from espresso_ext.alignment.aligner import AlignedWord, Alignment
from espresso_ext.alignment.corpus import METHOD_VERSION, Aligning, require_transcripts
from espresso_ext.data.ids import file_ids, safe_ids
from espresso_ext.data.tags import split_tags
from espresso_ext.importing.annotations.naming import annotation_stems
from espresso_ext.importing.annotations.tiers import SUFFIXES, Interval, Tier
from espresso_ext.importing.annotations.writing import write_tiers
from espresso_ext.importing.importer import Corpus
from espresso_ext.importing.naming import Sound, final_source
from espresso_ext.recognition.captions import subtitles
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import write_json, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result

FORMATS = (*SUFFIXES, "ctm", "json")
UNALIGNED = "unaligned.txt"
_JSON_VERSION = 1
_WELL_HEARD = 0.3
_LONGEST_PAUSE = 1.5
"""A subtitle does not stay on the screen through so many seconds of pause."""


class _Sentence(NamedTuple):
    speaker: str | None
    words: list[AlignedWord]

    @property
    def timed(self) -> list[AlignedWord]:
        return [word for word in self.words if word.phones]

    def written(self) -> list[Interval]:
        """The words that have times, with their punctuation and spaces."""
        return [word.interval._replace(text=word.token.written.text) for word in self.timed]

    @property
    def interval(self) -> Interval:
        words = self.written()
        return Interval(words[0].start, words[-1].end, "".join(word.text for word in words).strip())


@dataclass
class _Recording:
    name: str
    sound: Sound
    """Its first utterance."""
    sentences: list[_Sentence] = field(default_factory=list)
    """They are in the order of the transcripts."""
    speakers: dict[str | None, None] = field(default_factory=dict)
    """They are in the corpus's order, which is that of an annotation's tiers."""

    @property
    def seconds(self) -> float:
        return self.sound.header[0] / self.sound.header[1]

    def timed(self) -> list[_Sentence]:
        """The sentences that have times, in the order of time."""
        return sorted((each for each in self.sentences if each.timed), key=lambda each: each.interval)

    def words(self) -> list[AlignedWord]:
        """The words that have times, in the order of time."""
        return sorted((word for each in self.sentences for word in each.timed), key=lambda word: word.interval)


def align_text(aligning: Aligning, corpus: Corpus, form: str, plot: bool, out_dir: Path, jobs: Jobs) -> Result:
    require_transcripts(corpus, "give a table with a text column")

    def build(out: Output) -> Result:
        sound, problems = corpus.decode(out, jobs)
        alignments, warnings = aligning.align(corpus, sound, out, jobs)
        words = [word for each in alignments for word in each.words]
        problems += [line for each in zip(sound, alignments, strict=True) for line in _unaligned(*each)]
        if not (timed := [word for word in words if word.phones]):
            raise EspressoError(f"nothing could be aligned: {some(problems, 3)}", "Check that the text is the audio's.")
        recordings = _recordings(sound, alignments)
        _write(out, recordings, form)
        for each in recordings if plot else []:
            _draw(out.work / f"{each.name}.png", each)
        if problems:
            write_lines(out.work / UNALIGNED, problems)
            warnings.append(f"some text has no times. {UNALIGNED} lists it all. The first: {problems[0][:300]}")
        if doubtful := [each.entry.where for each, found in zip(sound, alignments, strict=True) if _is_doubtful(found)]:
            warnings.append(f"under half of the words were recognised in {some(doubtful)}. Is the transcript right?")
        summary = f"aligned {len(timed)} of {len(words)} words in {len(recordings)} recordings"
        confidence = mean(word.confidence for word in timed)
        summary += f", with a mean confidence of {confidence:.2f}"
        if tags := [tag for each in sound for tag in split_tags(each.entry.text or "")[1::2]]:
            summary += f"\n  skipped {len(tags)} tags: {some(dict.fromkeys(repr(tag[:40]) for tag in tags))}"
        return {"summary": summary, "warnings": warnings}

    settings = {"format": form, "plot": plot, "method": METHOD_VERSION}
    inputs = aligning.identities() | {"corpus": corpus.id(out_dir)}
    return corpus.make(Output(out_dir, "align_text", settings, inputs), build)


def _is_doubtful(alignment: Alignment) -> bool:
    return sum(word.confidence >= _WELL_HEARD for word in alignment.words) < len(alignment.words) / 2


def _unaligned(sound: Sound, alignment: Alignment) -> Iterator[str]:
    """A line for each run of words that have no times."""
    count, time = 0, sound.audio.start
    for is_timed, group in groupby(alignment.words, lambda word: bool(word.phones)):
        words = list(group)
        if is_timed:
            time = words[-1].interval.end
        else:
            text = "".join(word.token.written.text for word in words).strip()
            where = f"{sound.entry.where}, words {count + 1} to {count + len(words)}"
            yield f"{where}: no speech after {time:.2f} s fits: {text}"
        count += len(words)


def _recordings(sound: list[Sound], alignments: list[Alignment]) -> list[_Recording]:
    """Gather the utterances' words by recording. The recordings are in the order of their names."""
    first_utterances = list({each.audio.source: each for each in reversed(sound)}.values())
    recordings = {
        first.audio.source: _Recording(name, first)
        for first, name in zip(first_utterances, _recording_names(first_utterances), strict=True)
    }
    spoken = [
        (each.audio, [_Sentence(it[0].token.written.speaker or each.entry.speaker, it) for it in found.sentences()])
        for each, found in zip(sound, alignments, strict=True)
    ]
    for audio, sentences in spoken:
        recordings[audio.source].speakers |= dict.fromkeys(each.speaker for each in sentences)
    for audio, sentences in sorted(spoken, key=lambda pair: pair[0].start):
        recordings[audio.source].sentences += sentences
    return sorted(recordings.values(), key=lambda each: each.name)


def _recording_names(utterances: list[Sound]) -> list[str]:
    """A unique id for each utterance's recording: the name that the corpus gives it, or else that of its file."""
    stems = file_ids([Path(each.audio.source) for each in utterances])
    names = []
    for utterance, stem in zip(utterances, stems, strict=True):
        utterance_id = utterance.audio.utterance if utterance.entry.is_prepared else None
        name = utterance.entry.recording or utterance_id or stem
        names.append(name.lstrip("."))  # A file whose name starts with a dot would be hidden.
    return safe_ids(["step", *names])[1:]  # No recording may be called step, since step.json is the step's record.


def _write(out: Output, recordings: list[_Recording], form: str) -> None:
    """Annotations and subtitles have no place for confidences, so words.ctm is written beside them."""
    folder = out.work
    timed = [(each.name, word) for each in recordings for word in each.words()]
    if form != "json":
        write_lines(
            folder / "words.ctm", (f"{_ctm(name, *word.interval)} {word.confidence:.2f}" for name, word in timed)
        )
    if form == "ctm":
        phones = sorted((name, phone) for name, word in timed for phone in word.phones)
        write_lines(folder / "phones.ctm", (_ctm(name, *phone) for name, phone in phones))
    stems = annotation_stems({each.name: each.sound.audio for each in recordings})
    for each in recordings:
        if form == "json":
            facts = {"version": _JSON_VERSION, "id": each.name, "source": final_source(each.sound.audio, out)}
            words = [_as_json(speaker, word) for speaker, sentence in each.sentences for word in sentence]
            sentences = [it.interval._asdict() | {"speaker": it.speaker} for it in each.timed()]
            write_json(folder / f"{each.name}.json", facts | {"words": words, "sentences": sentences})
        elif form in SUFFIXES:
            media = None if each.sound.audio.is_command else Path(final_source(each.sound.audio, out))
            tiers = _subtitles(each) if form in ("srt", "vtt") else _tiers(each)
            write_tiers(folder / f"{stems[each.name]}{SUFFIXES[form]}", tiers, each.seconds, media)


def _ctm(recording: str, start: float, end: float, text: str) -> str:
    return f"{recording} 1 {start:.3f} {end - start:.3f} {text}"


def _as_json(speaker: str | None, word: AlignedWord) -> dict[str, object]:
    start, end = word.interval[:2] if word.phones else (None, None)
    phones = [{"phone": phone.text, "start": phone.start, "end": phone.end} for phone in word.phones]
    facts = {"word": word.token.written.spelling, "start": start, "end": end, "confidence": word.confidence}
    return facts | {"speaker": speaker, "phones": phones}


def _subtitles(recording: _Recording) -> list[Tier]:
    """Each sentence begins a subtitle."""
    return [
        Tier("", [cue for sentence in lane for cue in subtitles(sentence.written(), _LONGEST_PAUSE)])
        for lane in _lanes(recording.timed())
    ]


def _tiers(recording: _Recording) -> list[Tier]:
    """The tiers `words`, `phones` and `sentences`. If any sentences overlap, each speaker has such tiers."""
    lanes = _lanes(recording.timed()) or [[]]
    named = {"": lanes[0]}
    if len(lanes) > 1:
        speakers: dict[str, list[_Sentence]] = {name or recording.name: [] for name in recording.speakers}
        for sentence in recording.timed():
            speakers[sentence.speaker or recording.name].append(sentence)
        named = {
            f"{speaker} ({number}) - " if number > 1 else f"{speaker} - ": lane
            for speaker, sentences in speakers.items()
            for number, lane in enumerate(_lanes(sentences), 1)
        }
    tiers = []
    for prefix, sentences in named.items():
        words = [word for each in sentences for word in each.timed]
        tiers += [
            Tier(f"{prefix}words", [word.interval for word in words]),
            Tier(f"{prefix}phones", [phone for word in words for phone in word.phones]),
            Tier(f"{prefix}sentences", [each.interval for each in sentences]),
        ]
    return tiers


def _lanes(sentences: list[_Sentence]) -> list[list[_Sentence]]:
    """Deal sentences, which are in the order of time, into as few lists as avoid overlaps."""
    lanes: list[list[_Sentence]] = []
    for sentence in sentences:
        if lane := next((each for each in lanes if each[-1].interval.end <= sentence.interval.start), None):
            lane.append(sentence)
        else:
            lanes.append([sentence])
    return lanes


def _draw(file: Path, recording: _Recording) -> None:
    from espresso_ext.report.alignment import draw_alignment

    words = [(word.interval, word.confidence, word.phones) for word in recording.words()]
    draw_alignment(file, recording.sound.audio, recording.seconds, words)
