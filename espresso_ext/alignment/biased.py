"""Step 1 of alignment: decoding with a language model that is made from the transcripts themselves."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_opening

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.alignment.models import Models
from espresso_ext.alignment.posteriors import Posteriors
from espresso_ext.data.audio import Audio
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.kaldi.ctc import SPACE
from espresso_ext.kaldi.ctm import Word
from espresso_ext.kaldi.graph import make_graph
from espresso_ext.kaldi.lang import NOISE, SILENCE, Lang
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.kaldi.phones import phones_of_pdfs
from espresso_ext.lm.arpa import UNKNOWN
from espresso_ext.lm.mixture import write_lm
from espresso_ext.recognition.decoder import Decoder
from espresso_ext.recognition.packing import read_header
from espresso_ext.recognition.recognizer import Recognizer
from espresso_ext.runtime.jobs import Jobs

_UNKNOWN_COST = 100.0
"""The cost of a second of <unk>, beyond that of the network's best guess for each frame."""
_BLANK_DECIBELS, _BLANK_SECONDS = 45, 0.16
"""Audio that is this far below the speech for this long is a pause."""
_SPEECH_SCORE_IN_PAUSE = -20.0


class Decoded(NamedTuple):
    """What the network made of one utterance."""

    words: list[Word]
    posteriors: Posteriors


class _Part(NamedTuple):
    """Audio that is short enough to decode, and the result for the utterance that it was cut from."""

    audio: Audio
    whole: Decoded


def make_biased_graph(models: Models, lang: Lang, texts: list[list[str]], scratch: Path) -> Path:
    """The graph of a bigram of the transcripts, in which <unk> can follow or replace any word."""
    vocabulary = sorted({UNKNOWN, "p0", *chain.from_iterable(texts)})  # p0 is a word even if the texts have none.
    doubts = [[word, UNKNOWN, word] for word in vocabulary]  # A part can also begin or end at any word.
    write_lm(scratch / "lm.arpa", texts + doubts, vocabulary, order=2)
    make_graph(lang, scratch / "lm.arpa", models.network_tree, scratch / "graph", Jobs())
    return scratch / "graph"


class BiasedDecoder:
    """The experiment's network, with <unk> standing for any speech. `phones` names the columns of the posteriors."""

    def __init__(self, models: Models, phones: list[str], device: str, encoder: str | None) -> None:
        self._recognizer = Recognizer(models.recognizer, device, encoder, detect_speech=False)
        self._header = read_header(models.recognizer)
        self._objective = stored_objective(self._header, models.recognizer)
        self._frame_shift: float = self._header["frame_shift"]
        phone_of_pdf = np.array(phones_of_pdfs(models.network_tree.path, models.network_tree.model))
        self._is_unknown, self._is_silence = phone_of_pdf == NOISE, np.isin(phone_of_pdf, [SILENCE, SPACE])
        self._pdf_to_phone = (phone_of_pdf[:, None] == np.array(phones)).astype(np.float32)  # [pdfs, phones]
        self._num_phones = len(phones)

    def decode(self, utterances: list[Audio], graph: Path) -> list[Decoded]:
        """Decode utterances of any length in short parts. The words' times are those in the recording."""
        results = [Decoded([], Posteriors(audio, self._num_phones)) for audio in utterances]
        parts = [
            _Part(part, result)
            for audio, result in zip(utterances, results, strict=True)
            for part in split_at_pauses(audio)
        ]
        matrices = self._score_and_store_posteriors(parts)
        first = next(matrices, None)  # Kaldi fails if it gets no matrix at all.
        found = self._search(graph)(chain([first], matrices)) if first else {}
        for key, part in enumerate(parts):
            part.whole.words.extend(word.shifted(part.audio.start) for word in found.get(str(key), []))
        return results

    def _search(self, graph: Path) -> Decoder:
        scale = self._objective.acoustic_scale
        search = self._header["search"] | {"acoustic_scale": scale, "beam": 15, "lattice_beam": 1}
        settings = {"search": search, "lm_weight": self._objective.lattice_scale / scale, "penalty": 0}
        return Decoder(graph, self._header | settings)

    def _score_and_store_posteriors(self, parts: list[_Part]) -> Iterator[tuple[str, np.ndarray]]:
        """Each part's [frames, pdfs] scores, under its position in the list. They are too large to keep."""
        unknown_cost = _UNKNOWN_COST * self._frame_shift / self._objective.acoustic_scale
        for key, scores in self._recognizer.acoustic_scores([part.audio for part in parts]):
            part = parts[int(key)]
            is_blank = _is_blank(part.audio, len(scores), self._frame_shift)
            scores[is_blank] = np.where(self._is_silence, 0, _SPEECH_SCORE_IN_PAUSE)
            logits = np.where(self._is_unknown, -np.inf, scores + self._recognizer.log_prior)
            part.whole.posteriors.fill(part.audio.start, self._phone_posteriors(logits))
            best_guess = np.take_along_axis(scores, logits.argmax(1)[:, None], 1)
            yield key, np.where(self._is_unknown, best_guess - unknown_cost, scores)

    def _phone_posteriors(self, logits: np.ndarray) -> np.ndarray:
        """[frames, pdfs] logits at the network's frame rate to [frames, phones] posteriors at 10 ms."""
        sums = np.exp(logits - logits.max(1, keepdims=True)) @ self._pdf_to_phone
        return np.repeat(sums / sums.sum(1, keepdims=True), round(self._frame_shift / FRAME_SHIFT), axis=0)


def _is_blank(audio: Audio, count: int, shift: float) -> np.ndarray:
    """Which frames lie in a pause that is far quieter than the speech. Networks hear speech in digital silence."""
    rate = 16000
    hop, samples = round(rate * shift), audio.read(rate)
    power = np.pad(samples, (0, count * hop))[: count * hop].reshape(count, hop).var(1)
    is_quiet = power <= max(np.quantile(power, 0.95) * 10 ** (-_BLANK_DECIBELS / 10), 1e-10)
    return binary_opening(is_quiet, np.ones(round(_BLANK_SECONDS / shift)))
