"""The step that cuts long recordings into utterances, by their transcripts or by voice activity."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from espresso_ext.alignment.aligner import AlignedWord, Alignment
from espresso_ext.alignment.corpus import METHOD_VERSION, Aligning, require_transcripts
from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import write_tables
from espresso_ext.importing.importer import Corpus
from espresso_ext.importing.naming import Sound, tables_of
from espresso_ext.recognition.activity import MAX_UTTERANCE_SECONDS, Span, speech_spans, utterances
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import split

LEFT_OUT = "left_out.txt"
MIN_CONFIDENCE = 0.3
_MIN_WORDS = 2
"""One word between two faults has too likely matched by chance."""
_MIN_UNTRANSCRIBED_SECONDS = 0.1
"""Less than this is no speech, but a poor fit at the edge of a word."""


class _Event(NamedTuple):
    """A word, or speech that has no text. A word that was not found takes no time."""

    span: Span
    text: str
    fault: str | None


class _Cut(NamedTuple):
    """What became of one entry of the corpus."""

    kept: list[tuple[Audio, str | None]]
    left_out: list[str]


def segment_recordings(
    aligning: Aligning | None, corpus: Corpus, min_confidence: float, out_dir: Path, jobs: Jobs
) -> Result:
    if corpus.has_text and not aligning:
        raise EspressoError(
            f"{corpus.source} has transcripts, and to cut those takes a trained experiment.",
            "Give --align-with <experiment>, or --no-text to cut only the audio.",
        )
    if aligning:
        require_transcripts(corpus, "leave out --align-with to cut at the pauses")

    def build(out: Output) -> Result:
        sound, left_out = corpus.decode(out, jobs)
        warnings, words = list[str](), ""
        if aligning:
            alignments, warnings = aligning.align(corpus, sound, out, jobs)
            cuts = [_cut_by_text(*each, min_confidence) for each in zip(sound, alignments, strict=True)]
            kept = sum(len((text or "").split()) for cut in cuts for _, text in cut.kept)
            words = f", and {kept} of {sum(len(each.words) for each in alignments)} words"
        else:
            parts = split({str(number): each.seconds for number, each in enumerate(sound)}, jobs.nj)
            answers = jobs.call(out, _cut_by_activity, [([sound[int(n)] for n in part],) for part in parts])
            cuts = [cut for answer in answers for cut in answer]
        left_out += [line for cut in cuts for line in cut.left_out]
        segments = [_segment(corpus, each, *part) for each, cut in zip(sound, cuts, strict=True) for part in cut.kept]
        if not segments:
            raise EspressoError(f"nothing could be kept: {some(left_out, 3)[:600]}", "Check the audio and any text.")
        write_tables(out.work, tables_of(segments, out))
        if left_out:
            write_lines(out.work / LEFT_OUT, left_out)
            warnings.append(f"left out {len(left_out)} stretches: {out_dir / LEFT_OUT} says which, and why.")
        if lost := [each.entry.where for each, cut in zip(sound, cuts, strict=True) if not cut.kept]:
            warnings.append(f"nothing was kept of {some(lost)}.")
        seconds = " of ".join(f"{sum(each.seconds for each in group):.0f}" for group in (segments, sound))
        return {"summary": f"{len(segments)} utterances, with {seconds} s{words}", "warnings": warnings}

    settings = {"min_confidence": min_confidence, "method": METHOD_VERSION} if aligning else {}
    inputs = {"corpus": corpus.id(out_dir)} | (aligning.identities() if aligning else {})
    return corpus.make(Output(out_dir, "segment_recordings", settings, inputs), build)


def _segment(corpus: Corpus, whole: Sound, audio: Audio, text: str | None) -> Sound:
    """A recording with no speaker is taken for one, so that holding out dev and test keeps recordings whole."""
    entry = whole.entry
    if text and not (entry.is_prepared and corpus.options.normalize is None):
        text = " ".join(corpus.spell(text))
    recording = entry.recording or (audio.utterance if entry.is_prepared else None)
    speaker = entry.speaker or recording or Path(audio.source).stem
    extras = {table: value for table, value in entry.extras.items() if table.startswith("spk2") or table == "utt2lang"}
    entry = replace(entry, text=text, recording=recording, speaker=speaker, extras=extras)
    return Sound(entry, replace(audio, utterance=""), (audio.end or 0) - audio.start, whole.header)


def _cut_by_activity(sound: list[Sound]) -> list[_Cut]:
    found = [utterances(each.audio, speech_spans(each.audio)) for each in sound]
    return [
        _Cut([(part, None) for part in parts], [] if parts else [f"{each.entry.where}: no speech was found."])
        for each, parts in zip(sound, found, strict=True)
    ]


def _cut_by_text(sound: Sound, alignment: Alignment, min_confidence: float) -> _Cut:
    """Keep each run of good words. Its utterances reach at most halfway to the speech before and after it."""
    events, cut, first = list(_events(sound.audio, alignment, min_confidence)), _Cut([], []), 0
    for fault, group in groupby(events, lambda event: event.fault):
        run = list(group)
        if not fault and len(run) < min(_MIN_WORDS, len(alignment.words)):
            fault = "a single word between parts that were left out"
        start, end, stop = run[0].span.start, run[-1].span.end, first + len(run)
        if fault:
            text = " ".join(event.text for event in run).strip()
            line = f"{sound.entry.where}, {start:.2f} to {end:.2f} s: {fault}"
            cut.left_out.append(f"{line}: {text}" if text else line)
        else:
            start = (events[first - 1].span.end + start) / 2 if first else sound.audio.start
            end = (end + events[stop].span.start) / 2 if stop < len(events) else sound.audio.start + sound.seconds
            cut.kept.extend(_utterances(replace(sound.audio, start=start, end=end), run))
        first = stop
    return cut


def _utterances(audio: Audio, words: list[_Event]) -> Iterator[tuple[Audio, str]]:
    done = 0
    for part in utterances(audio, [word.span for word in words]):
        first = done
        while done < len(words) and sum(words[done].span) / 2 < (part.end or 0):
            done += 1
        yield part, " ".join(word.text for word in words[first:done])


def _events(audio: Audio, alignment: Alignment, min_confidence: float) -> Iterator[_Event]:
    """All that is in the audio or the text, in order."""
    untranscribed = deque(
        span for span in alignment.untranscribed if span.end - span.start >= _MIN_UNTRANSCRIBED_SECONDS
    )
    time, unplaced = audio.start, list[AlignedWord]()
    for word in alignment.words:
        if not word.phones:
            unplaced.append(word)
            continue
        start, end, spelling = word.interval
        yield from _events_between_words(Span(time, start), untranscribed, unplaced)
        yield _Event(Span(start, end), spelling, _fault(word, min_confidence))
        time, unplaced = end, []
    yield from _events_between_words(Span(time, audio.start + audio.duration()), untranscribed, unplaced)


def _events_between_words(gap: Span, untranscribed: deque[Span], unplaced: list[AlignedWord]) -> Iterator[_Event]:
    """The gap's speech, which is taken off `untranscribed`. The `unplaced` words stand in the middle of the rest."""
    time = gap.start
    while untranscribed and untranscribed[0].start < gap.end:
        speech = untranscribed.popleft()
        yield _Event(speech, "", "speech that has no text")
        time = speech.end
    middle = (time + gap.end) / 2
    for word in unplaced:
        yield _Event(Span(middle, middle), word.token.spelling, "text for which no speech was found")


def _fault(word: AlignedWord, min_confidence: float) -> str | None:
    if not all(word.token.pieces):
        return "words that have no pronunciation"
    if word.interval.end - word.interval.start > MAX_UTTERANCE_SECONDS / 2:
        return "words that last too long"
    if min_confidence and not word.is_heard:
        return "text that was not recognised there"
    return "words of low confidence" if word.confidence < min_confidence else None
