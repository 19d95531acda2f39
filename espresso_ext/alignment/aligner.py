"""Aligning transcripts with recordings of any length.

1. biased.py decodes the audio with a bigram of the transcript, in which <unk> stands for any other speech.
2. matching.py matches the decoded words with the transcript. A gap costs the same at any length, so a missing chapter
   does not scatter the words around it.
3. placing.py places the text between two matches, if its phones fit the speech.
4. timing.py force-aligns chunks with the GMM and the network together. It adapts the GMM to each chunk by an offset
   of the MFCCs. A CTC model aligns alone.
5. unspoken.py takes out text that the decoder did not find and whose confidence is far below that of the found words.
   Steps 2 to 4 are then repeated.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espresso_ext.alignment.biased import BiasedDecoder, Decoded, make_biased_graph
from espresso_ext.alignment.models import Models
from espresso_ext.alignment.placing import Stretch, place
from espresso_ext.alignment.spelling import Token, Variants
from espresso_ext.alignment.timing import Chunk, CtcAligner, HybridAligner, TimedWord
from espresso_ext.alignment.unspoken import Evidence, unspoken
from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.tiers import Interval
from espresso_ext.kaldi.ctc import write_ctc_lang
from espresso_ext.kaldi.lang import Lang, prepare_lang
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.lm.arpa import UNKNOWN
from espresso_ext.lm.lexicon import Lexicon, write_lexicon
from espresso_ext.recognition import activity
from espresso_ext.recognition.activity import Span
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output

_MAX_PAUSE = 2.0
"""A longer pause ends a chunk."""
_MAX_STRETCH = 0.2
"""A word that reaches further than this many seconds beyond its decoded times has been stretched over other speech."""


class Transcribed(NamedTuple):
    """An utterance or a whole recording, with its transcript."""

    audio: Audio
    tokens: list[Token]


@dataclass
class AlignedWord:
    token: Token
    phones: list[Interval] = field(default_factory=list)
    """It is empty if the word was given no place."""
    confidence: float = 0.0
    is_heard: bool = False
    """Whether the decoder found the same word at this place."""

    @property
    def interval(self) -> Interval:
        return Interval(self.phones[0].start, self.phones[-1].end, self.token.spelling)


class Alignment(NamedTuple):
    words: list[AlignedWord]
    untranscribed: list[Span]
    """Speech for which the transcript has no words."""


@dataclass
class _Utterance:
    """An utterance that is being aligned. A position is an index into `text`."""

    audio: Audio
    tokens: list[Token]
    text: list[str]
    """The lexicon's word for each piece of each token."""
    decoded: Decoded
    unspoken: set[int] = field(default_factory=set)
    stretches: list[Stretch] = field(default_factory=list)
    """Roughly where each part of the text lies."""
    timed: dict[int, TimedWord] = field(default_factory=dict)
    """The result of forced alignment, by position."""
    untranscribed: list[Span] = field(default_factory=list)


class _Group(NamedTuple):
    """Neighbouring stretches of an utterance, which are force-aligned as one chunk."""

    utterance: _Utterance
    audio: Audio
    positions: list[int | None]
    """The position of each word, or None for speech that has no text."""

    @property
    def has_text(self) -> bool:
        return any(position is not None for position in self.positions)

    def chunk(self) -> Chunk:
        words = [UNKNOWN if position is None else self.utterance.text[position] for position in self.positions]
        return Chunk(self.audio, words, self.utterance.decoded.posteriors.since(self.audio.start))


class Aligner:
    def __init__(self, models: Models, device: str, encoder: str | None) -> None:
        self._models = models
        self._forced = (CtcAligner if models.gmm.units else HybridAligner)(models.gmm)
        self._decoder = BiasedDecoder(models, self._forced.phones, device, encoder)

    def align(self, batch: list[Transcribed], scratch: Path) -> list[Alignment]:
        """Align utterances that share one decoding graph. The folder `scratch` is made, used and removed."""
        shutil.rmtree(scratch, ignore_errors=True)
        texts, lexicon = _texts_and_lexicon(batch)
        lang = _make_lang(lexicon, self._forced.phones, self._models.gmm.units, scratch)

        # Step 1: decode with a bigram of the transcripts.
        graph = make_biased_graph(self._models, lang, texts, scratch)
        decoded = self._decoder.decode([each.audio for each in batch], graph)

        utterances = [_Utterance(*each, text, heard) for each, text, heard in zip(batch, texts, decoded, strict=True)]

        pending = utterances
        while pending:
            # Steps 2 and 3: match the decoded words with the transcript, and place the text between the matches.
            for each in pending:
                each.stretches = place(each.audio, each.text, each.decoded.words, lexicon, each.unspoken)

            # Step 4: force-align in chunks.
            self._force_align(pending, lang, scratch)

            # Step 5: take out the text that was never spoken, and align the rest again.
            usual = _usual_confidence(utterances)
            pending = [each for each in pending if _take_out_unspoken(each, usual)]
        shutil.rmtree(scratch)
        return [Alignment(list(_aligned_words(each)), sorted(each.untranscribed)) for each in utterances]

    def _force_align(self, utterances: list[_Utterance], lang: Lang, scratch: Path) -> None:
        """Fill in each utterance's `timed` and `untranscribed`."""
        groups = []
        for utterance in utterances:
            utterance.timed, utterance.untranscribed = {}, []
            for group in _groups(utterance):
                if group.has_text:
                    groups.append(group)
                else:
                    utterance.untranscribed.append(Span(group.audio.start, group.audio.start + group.audio.duration()))
        aligned = self._forced.align([group.chunk() for group in groups], lang, scratch)
        for group, words in zip(groups, aligned, strict=True):
            if not words:
                continue
            for position, word in zip(group.positions, words, strict=True):
                if position is None:
                    group.utterance.untranscribed.append(word.span)
                else:
                    group.utterance.timed[position] = word


def _texts_and_lexicon(batch: list[Transcribed]) -> tuple[list[list[str]], Lexicon]:
    """The transcripts in words named w1, w2 and so on, and those words' lexicon.

    Homophones share a name, since no model can tell them apart. A piece that has no pronunciation is <unk>.
    """
    names: dict[Variants, str] = {(): UNKNOWN}
    texts = []
    for _, tokens in batch:
        texts.append([names.setdefault(piece, f"w{len(names)}") for token in tokens for piece in token.pieces])
    return texts, {name: list(variants) for variants, name in names.items() if variants}


def _make_lang(lexicon: Lexicon, phones: list[str], units: list[str], scratch: Path) -> Lang:
    """A word for each phone, p0, p1 and so on, gives the phones the numbers that they have in the models."""
    every_phone: Lexicon = {f"p{number}": [(phone,)] for number, phone in enumerate(phones)}
    if units:
        Output(scratch / "lang", "align", {}, {}).make(
            lambda out: write_ctc_lang(out, units, lexicon | every_phone, Jobs())
        )
    else:
        write_lexicon(scratch / "lexicon.txt", lexicon | every_phone)
        prepare_lang(scratch / "lexicon.txt", scratch / "lang", Jobs())
    return Lang(scratch / "lang")


def _groups(utterance: _Utterance) -> Iterator[_Group]:
    """Group the stretches, and cut between the groups at the longest pauses."""
    audio, stretches, done = utterance.audio, utterance.stretches, 0
    for part in activity.utterances(audio, [each.span for each in stretches], _MAX_PAUSE):
        end = part.end or 0
        positions: list[int | None] = []
        while done < len(stretches) and sum(stretches[done].span) / 2 <= end:
            positions += stretches[done].positions
            done += 1
        positions = [position for position, _ in groupby(positions)]  # One None stands for a run of them.
        first_frame = np.ceil((part.start - audio.start) / FRAME_SHIFT - 1e-6)
        start = float(audio.start + first_frame * FRAME_SHIFT)  # The chunk's frames must line up with the posteriors.
        if positions and start < end:
            yield _Group(utterance, replace(part, start=start), positions)


def _usual_confidence(utterances: list[_Utterance]) -> float:
    """The confidence that three quarters of the words which the decoder found have, at least."""
    heard = [word.confidence for each in utterances for word in _aligned_words(each) if word.is_heard]
    return float(np.quantile(heard or [0], 0.25))


def _take_out_unspoken(utterance: _Utterance, usual_confidence: float) -> bool:
    """Add to `unspoken`, and return whether it has grown. Pieces with no pronunciation are not judged."""
    matches = {each.positions[0] for each in utterance.stretches if each.is_match}
    starts = (token.starts_sentence and not n for token in utterance.tokens for n in range(len(token.pieces)))
    evidence = []
    for position, sentence in enumerate(accumulate(map(int, starts))):
        if position not in utterance.unspoken and utterance.text[position] != UNKNOWN:
            confidence = np.mean(word.posteriors) if (word := utterance.timed.get(position)) else 0
            evidence.append(Evidence(position, sentence, position in matches, float(confidence)))
    found = set(unspoken(evidence, usual_confidence))
    utterance.unspoken |= found
    return bool(found)


def _aligned_words(utterance: _Utterance) -> Iterator[AlignedWord]:
    """A word's confidence is the mean posterior of its phones. A piece of it that has no place counts as a 0."""
    heard, unplaced, first = _heard_positions(utterance), TimedWord(phones=[], posteriors=[0.0]), 0
    for token in utterance.tokens:
        positions = range(first, first + len(token.pieces))
        pieces = [utterance.timed.get(position, unplaced) for position in positions]
        phones = [phone for piece in pieces for phone in piece.phones]
        confidence = float(np.mean([posterior for piece in pieces for posterior in piece.posteriors]))
        yield AlignedWord(token, phones, round(confidence, 3), heard.issuperset(positions))
        first = positions.stop


def _heard_positions(utterance: _Utterance) -> set[int]:
    """The words that the decoder found, and that forced alignment left at that place."""
    decoded = {each.positions[0]: each.span for each in utterance.stretches if each.is_match}
    return {
        position
        for position, word in utterance.timed.items()
        if position in decoded and _lies_within(word.span, decoded[position])
    }


def _lies_within(forced: Span, decoded: Span) -> bool:
    """The forced word may be much shorter, since the decoder often counts part of a pause as the word beside it."""
    return decoded.start - _MAX_STRETCH <= forced.start and forced.end <= decoded.end + _MAX_STRETCH
