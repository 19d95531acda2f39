"""Aligning transcripts with recordings of any length. docs/alignment.md describes the method."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_opening

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.data.annotations.tiers import Interval
from espresso_ext.data.audio import Audio
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.kaldi.ctm import Word
from espresso_ext.kaldi.forced import Phone, force_align, phones_of_pdfs
from espresso_ext.kaldi.graph import make_graph
from espresso_ext.kaldi.lang import NOISE, SILENCE, Lang, prepare_lang
from espresso_ext.kaldi.likelihoods import Likelihoods
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.lm.lexicon import Lexicon, write_lexicon
from espresso_ext.lm.ngram import UNKNOWN, write_lm
from espresso_ext.recognition.activity import Span, utterances
from espresso_ext.recognition.decoder import Decoder
from espresso_ext.recognition.models import Models
from espresso_ext.recognition.packing import read_header
from espresso_ext.recognition.placing import Stretch, place
from espresso_ext.recognition.recognizer import Recognizer
from espresso_ext.recognition.spelling import Token, Variants
from espresso_ext.runtime.jobs import Jobs

_FILLER_COST = 100.0
"""In decoding, the cost of a second of <unk>, beyond that of the network's best guess for each frame."""
_GMM_WEIGHT, _NETWORK_WEIGHT, _ALIGNED_FILLER_COST = 0.15, 0.3, 0.5
"""In forced alignment, the weights of the two models' log scores, and the cost of a frame of <unk>."""
_FLOOR = 1e-4
"""The least posterior of a phone. It also keeps the network from overruling the GMM outright."""
_FRAME_OFFSET = 0.015
"""A frame's window is 25 ms long. Its 10 ms are taken to begin this many seconds into it, as suited the dev set."""
_MAX_PAUSE = 2.0
_AGREEMENT = 0.2
"""A word that forced alignment moves by more seconds than this has been stretched over other speech."""
_BLANK_DECIBELS, _BLANK_SECONDS, _NEVER = 45, 0.16, -20.0
"""Audio that is this far below the speech for this long is a pause. The last is the score of speech there."""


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


class _Chunk(NamedTuple):
    """Audio that is short enough for one forced alignment."""

    utterance: int
    audio: Audio
    positions: list[int | None]
    """The position of each word in the utterance's text, or None for speech that has no text."""


class Aligner:
    def __init__(self, models: Models, device: str, encoder: str | None) -> None:
        self._models, self._recognizer = models, Recognizer.load(models.recognizer, device, encoder=encoder)
        self._header, self._likelihoods = read_header(models.recognizer), Likelihoods(models.gmm)
        self._objective = stored_objective(self._header, models.recognizer)
        self._phones = {phone: number for number, phone in enumerate(sorted(set(phones_of_pdfs(models.gmm))))}
        self._phone_of_output, self._phone_of_pdf = (
            np.array([self._phones[phone] for phone in phones_of_pdfs(each)])
            for each in (models.network_tree, models.gmm)
        )

    def align(self, audio: list[Audio], tokens: list[list[Token]], scratch: Path) -> list[Alignment]:
        """Align utterances that share one decoding graph. The folder `scratch` is made, used and removed."""
        names: dict[Variants, str] = {(): UNKNOWN}  # Homophones share a name, since no model can tell them apart.
        texts = [
            [names.setdefault(piece, f"w{len(names)}") for token in each for piece in token.pieces] for each in tokens
        ]
        lexicon = {name: list(variants) for variants, name in names.items() if variants}
        shutil.rmtree(scratch, ignore_errors=True)
        lang = self._make_lang(lexicon, scratch)
        posteriors = [np.full((round(a.duration() / FRAME_SHIFT), len(self._phones)), _FLOOR, "f2") for a in audio]
        heard = self._decode(audio, self._make_graph(lang, texts, scratch), posteriors)
        stretches = [place(*each, lexicon) for each in zip(audio, texts, heard, strict=True)]
        chunks = [chunk for n, each in enumerate(audio) for chunk in _chunks(n, each, stretches[n])]
        worded = [chunk for chunk in chunks if chunk.positions != [None]]

        pieces: list[dict[int, list[tuple[Interval, float]]]] = [{} for _ in audio]
        untranscribed: list[list[Span]] = [[] for _ in audio]
        for number, part, positions in chunks:
            untranscribed[number] += [Span(part.start, part.start + part.duration())] if positions == [None] else []
        rows = [posteriors[n][round((part.start - audio[n].start) / FRAME_SHIFT) :] for n, part, _ in worded]
        words = [[UNKNOWN if at is None else texts[n][at] for at in positions] for n, _, positions in worded]
        scores = map(self._combined, self._likelihoods.features([chunk.audio for chunk in worded], scratch), rows)
        found = force_align(self._models.gmm, lang, words, scores, scratch) if worded else []
        for (number, part, positions), own_rows, aligned in zip(worded, rows, found, strict=True):
            for position, phones in zip(positions, aligned, strict=bool(aligned)):
                timed = [(_timed(phone, part), self._posterior(phone, own_rows)) for phone in phones]
                if position is None:
                    untranscribed[number].append(Span(*timed[0][0][:2]))
                else:
                    pieces[number][position] = timed
        shutil.rmtree(scratch)
        return [
            Alignment(list(_aligned_words(tokens[n], pieces[n], stretches[n])), sorted(untranscribed[n]))
            for n in range(len(audio))
        ]

    def _make_lang(self, lexicon: Lexicon, scratch: Path) -> Lang:
        """An entry for each phone gives the phones the numbers that they have in the models."""
        every_phone: Lexicon = {f"p{number}": [(phone,)] for phone, number in self._phones.items()}
        write_lexicon(scratch / "lexicon.txt", lexicon | every_phone)
        prepare_lang(scratch / "lexicon.txt", scratch / "lang", Jobs())
        return Lang(scratch / "lang")

    def _make_graph(self, lang: Lang, texts: list[list[str]], scratch: Path) -> Path:
        """The graph of a bigram of the transcripts, in which <unk> can follow or replace any word."""
        vocabulary = sorted({UNKNOWN, "p0", *chain.from_iterable(texts)})
        doubts = [[word, UNKNOWN, word] for word in vocabulary]  # A part can also begin or end at any word.
        write_lm(scratch / "lm.arpa", texts + doubts, set(vocabulary), order=2, min_count=1)
        make_graph(lang, scratch / "lm.arpa", self._models.network_tree, scratch / "graph", Jobs())
        return scratch / "graph"

    def _decode(self, audio: list[Audio], graph: Path, posteriors: list[np.ndarray]) -> list[list[Word]]:
        """The words that are heard in each utterance. This also fills in each one's [T, phones] posteriors."""
        parts = [(number, part) for number, each in enumerate(audio) for part in split_at_pauses(each)]
        shift, scale = self._header["frame_shift"], self._objective.acoustic_scale
        is_filler, is_silence = (self._phone_of_output == self._phones[phone] for phone in (NOISE, SILENCE))
        by_phone = np.eye(len(self._phones), dtype="f4")[self._phone_of_output]

        def matrices() -> Iterator[tuple[str, np.ndarray]]:
            for key, scores in self._recognizer.acoustic_scores([part for _, part in parts]):
                number, part = parts[int(key)]
                scores[_is_blank(part, len(scores), shift)] = np.where(is_silence, 0, _NEVER)
                logits = np.where(is_filler, -np.inf, scores + self._recognizer.log_prior)
                shares = np.exp(logits - logits.max(1, keepdims=True)) @ by_phone
                shares = np.repeat(shares / shares.sum(1, keepdims=True), round(shift / FRAME_SHIFT), axis=0)
                rows = posteriors[number][round((part.start - audio[number].start) / FRAME_SHIFT) :][: len(shares)]
                rows[:] = shares[: len(rows)].clip(_FLOOR)
                best = np.take_along_axis(scores, logits.argmax(1)[:, None], 1)
                yield key, np.where(is_filler, best - _FILLER_COST * shift / scale, scores)

        search = self._header["search"] | {"acoustic_scale": scale, "beam": 15, "lattice_beam": 1}
        weights = {"search": search, "lm_weight": self._objective.lattice_scale / scale, "penalty": 0}
        first = next(scores := matrices(), None)  # Kaldi fails if it gets no matrix at all.
        found = Decoder(graph, self._header | weights)(chain([first], scores)) if first else {}
        heard: list[list[Word]] = [[] for _ in audio]
        for key, (number, part) in enumerate(parts):
            heard[number] += [word.shifted(part.start) for word in found.get(str(key), [])]
        return heard

    def _combined(self, features: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
        """The scores of the GMM's pdfs. The network knows better what is said, and the GMM where it begins."""
        count = min(len(features), len(posteriors))
        if not count:
            return np.empty((0, 0))
        features, posteriors = features[:count], posteriors[:count].astype(np.float32)
        silence, priors = posteriors[:, self._phones[SILENCE]], posteriors[:, self._phone_of_pdf]
        speech = np.flatnonzero(silence <= max(0.5, silence.min()))
        scores = _GMM_WEIGHT * self._likelihoods(self._likelihoods.adapted(features, speech, priors))
        scores[silence == 1] = 0  # The GMM may never have heard a pause like this one.
        scores += _NETWORK_WEIGHT * np.log(priors)
        scores[:, self._phone_of_pdf == self._phones[NOISE]] = scores.max(1, keepdims=True) - _ALIGNED_FILLER_COST
        return scores

    def _posterior(self, phone: Phone, posteriors: np.ndarray) -> float:
        return float(posteriors[phone.first : phone.stop, self._phones[phone.name]].mean(dtype=np.float32))


def _is_blank(audio: Audio, count: int, shift: float) -> np.ndarray:
    """Which frames lie in a pause that is far quieter than the speech. Networks hear speech in digital silence."""
    rate = 16000
    hop, samples = round(rate * shift), audio.read(rate)
    power = np.pad(samples, (0, count * hop))[: count * hop].reshape(count, hop).var(1)
    is_quiet = power <= max(np.quantile(power, 0.95) * 10 ** (-_BLANK_DECIBELS / 10), 1e-10)
    return binary_opening(is_quiet, np.ones(round(_BLANK_SECONDS / shift)))


def _chunks(utterance: int, audio: Audio, stretches: list[Stretch]) -> Iterator[_Chunk]:
    """Group the stretches, and cut between the groups at the longest pauses."""
    done = 0
    for part in utterances(audio, [each.span for each in stretches], _MAX_PAUSE):
        positions: list[int | None] = []
        while done < len(stretches) and sum(stretches[done].span) / 2 <= (part.end or 0):
            positions += stretches[done].positions
            done += 1
        start = audio.start + np.ceil((part.start - audio.start) / FRAME_SHIFT - 1e-6) * FRAME_SHIFT
        if positions and start < (part.end or 0):
            yield _Chunk(utterance, replace(part, start=float(start)), [at for at, _ in groupby(positions)])


def _timed(phone: Phone, part: Audio) -> Interval:
    start, end = (round(part.start + _FRAME_OFFSET + frame * FRAME_SHIFT, 3) for frame in (phone.first, phone.stop))
    return Interval(start, end, phone.name)


def _aligned_words(
    tokens: list[Token], pieces: dict[int, list[tuple[Interval, float]]], stretches: list[Stretch]
) -> Iterator[AlignedWord]:
    """A word's confidence is the mean posterior of its phones. A part of it that has no place counts as a 0."""
    matched = {each.positions[0]: each.span for each in stretches if each.is_match}
    heard = {
        position
        for position, own in pieces.items()
        if position in matched and np.allclose(matched[position], (own[0][0].start, own[-1][0].end), 0, _AGREEMENT)
    }
    ends = np.cumsum([0, *(len(token.pieces) for token in tokens)]).tolist()
    for token, (first, stop) in zip(tokens, pairwise(ends), strict=True):
        own = [each for position in range(first, stop) for each in pieces.get(position, [(None, 0.0)])]
        confidence = round(float(np.mean([posterior for _, posterior in own])), 3)
        is_heard = heard.issuperset(range(first, stop))
        yield AlignedWord(token, [phone for phone, _ in own if phone], confidence, is_heard)
