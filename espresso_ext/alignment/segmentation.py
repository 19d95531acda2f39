"""The step that cuts long recordings into utterances, by their transcripts or by voice activity."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from more_itertools import map_reduce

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
_MARGIN = 0.2
"""The seconds of each neighbouring pause that an utterance keeps."""


class _Event(NamedTuple):
    """A word, or speech that has no text. A word that was not found takes no time."""

    span: Span
    text: str
    """A word ends with its own space."""
    fault: str | None


class _Cut(NamedTuple):
    """What became of one entry of the corpus."""

    kept: list[tuple[Audio, str | None]]
    left_out: list[str]
    words: int = 0
    """The number of words that were kept."""


def segment_recordings(
    aligning: Aligning | None, corpus: Corpus, min_confidence: float, out_dir: Path, jobs: Jobs
) -> Result:
    if corpus.has_text and not aligning:
        raise EspressoError(
            f"{corpus.source} has transcripts, and to cut those takes a model.",
            "Give --align-with <a recognizer, or a CTC model's hub name>, or --no-text to cut only the audio.",
        )
    if aligning:
        require_transcripts(corpus, "leave out --align-with to cut at the pauses")

    def build(out: Output) -> Result:
        sound, left_out = corpus.decode(out, jobs)
        warnings, words = list[str](), ""
        if aligning:
            alignments, warnings = aligning.align(corpus, sound, out, jobs)
            cuts = [cut_by_text(*each, min_confidence) for each in zip(sound, alignments, strict=True)]
            words = f", and {sum(cut.words for cut in cuts)} of {sum(len(each.words) for each in alignments)} words"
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


def cut_by_text(sound: Sound, alignment: Alignment, min_confidence: float) -> _Cut:
    """An utterance reaches at most halfway to the speech before and after it."""
    passages = [each for events in _sentences(sound.audio, alignment, min_confidence) for each in _passages(events)]
    middles = ((before[-1].span.end + after[0].span.start) / 2 for before, after in pairwise(passages))
    limits = pairwise([sound.audio.start, *middles, sound.audio.start + sound.seconds])
    kept, left_out, words = list[tuple[Audio, str | None]](), [], 0
    for events, (earliest, latest) in zip(passages, limits, strict=False):
        start, end = events[0].span.start, events[-1].span.end
        if fault := _reason(events):
            line = f"{sound.entry.where}, {start:.2f} to {end:.2f} s: {fault}"
            left_out.append(f"{line}: {_text(events)}".removesuffix(": "))
        else:
            audio = replace(sound.audio, start=max(start - _MARGIN, earliest), end=min(end + _MARGIN, latest))
            kept += [(audio, _text(events))] if _fits(events) else _utterances(audio, events)
            words += len(events)
    return _Cut(kept, left_out, words)


def _passages(sentence: list[_Event]) -> Iterator[list[_Event]]:
    """The sentence itself. One that is too long for an utterance falls into runs of good words and of faults."""
    if _fits(sentence):
        yield sentence
        return
    for fault, group in groupby(sentence, lambda event: event.fault):
        if len(run := list(group)) < _MIN_WORDS and not fault:
            run = [event._replace(fault="a single word between parts that were left out") for event in run]
        yield run


def _fits(events: list[_Event]) -> bool:
    return events[-1].span.end - events[0].span.start <= MAX_UTTERANCE_SECONDS - 2 * _MARGIN


def _reason(events: list[_Event]) -> str:
    """Why the passage is left out, if it is. Words that are at fault among others are named."""
    faults = map_reduce(
        (each for each in events if each.fault), lambda each: each.fault, lambda each: each.text.strip()
    )
    return "; ".join(
        f"{fault} ({some(words)})" if any(words) and len(words) < len(events) else str(fault)
        for fault, words in faults.items()
    )


def _text(events: list[_Event]) -> str:
    return "".join(event.text for event in events).strip()


def _utterances(audio: Audio, words: list[_Event]) -> Iterator[tuple[Audio, str]]:
    done = 0
    for part in utterances(audio, [word.span for word in words]):
        first = done
        while done < len(words) and sum(words[done].span) / 2 < (part.end or 0):
            done += 1
        yield part, _text(words[first:done])


def _sentences(audio: Audio, alignment: Alignment, min_confidence: float) -> Iterator[list[_Event]]:
    """All that is in the audio or the text, in order. Speech without text between two sentences stands alone."""
    others = deque(_Event(span, "", "speech that has no text") for span in alignment.untranscribed)
    timed = deque(word.interval for word in alignment.words if word.phones)
    time, end = audio.start, audio.start + audio.duration()
    for sentence in alignment.sentences():
        events: list[_Event] = []
        for number, word in enumerate(sentence):
            # A wrong word shares its speech with its neighbours, so those must be heard twice as well.
            near = sentence[max(number - 1, 0) : number + 2]
            least = min_confidence * (2 if any(it.phones and it.confidence < min_confidence for it in near) else 1)
            following = timed[0].start if timed else end
            while others and others[0].span.start < following and (word.phones or not events):
                time = others[0].span.end
                if events:
                    events.append(others.popleft())
                else:
                    yield [others.popleft()]
            if word.phones:
                span, time = Span(*timed.popleft()[:2]), word.interval.end
            else:  # It stands in the middle of the pause, so that each neighbour keeps its margin.
                span = Span(*[(time + min(following, others[0].span.start if others else end)) / 2] * 2)
            events.append(_Event(span, word.token.written.text, _fault(word, least)))
        yield events
    yield from ([each] for each in others)


def _fault(word: AlignedWord, min_confidence: float) -> str | None:
    if not word.phones:
        return "text for which no speech was found"
    if not all(word.token.pieces):
        return "words that have no pronunciation"
    if word.interval.end - word.interval.start > MAX_UTTERANCE_SECONDS / 2:
        return "words that last too long"
    return "words of low confidence" if word.confidence < min_confidence else None
