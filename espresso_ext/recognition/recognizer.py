"""The public `Recognizer`: audio to words, with a finished experiment."""

import copy
import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.encoders.encoder import Encoder
from espresso_ext.encoders.given_audio import as_audio
from espresso_ext.kaldi.ctm import Word
from espresso_ext.recognition.activity import (
    MAX_UTTERANCE_SECONDS,
    Span,
    speech_spans_of_each,
    utterances,
    within_speech,
)
from espresso_ext.recognition.decoding.decoder import Decoder
from espresso_ext.recognition.new_lm import graph_for
from espresso_ext.recognition.new_words import DEFAULT_BOOST, MOST_BOOST, Phrase, Vocabulary, read_entries
from espresso_ext.recognition.packing import (
    find_recognizer,
    held_encoder,
    member_name,
    neural_rescoring_of,
    read_header,
    require_lexicon,
)
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.progress import showing_progress
from espresso_ext.stores.spec import FrameSpec
from espresso_ext.tokenizers.tokenizer import Tokenizer

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")
Named = tuple[str, np.ndarray]
_OF_THE_GRAPH = ("_vocabulary", "_plain_decoder", "decoder")
_MAX_PAUSE = 0.5  # Seconds. In longer pauses within an utterance, the decoder tends to insert words.
_NEAR_SPEECH = 0.5  # Seconds. The detector may miss a weak word at the edge of an utterance.


@dataclass(frozen=True)
class Transcript:
    """What was recognized in one recording."""

    words: list[Word]
    """Each has `word`, `confidence`, and `start`, `end` and `duration` in seconds."""

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _Part:
    """At most 20 s of the utterance `key`, with its stretches of speech if it may hold much else."""

    key: str
    audio: Audio
    speech: list[Span] | None = None

    def may_hold(self, word: Word) -> bool:
        """A model that has heard little noise finds words in it. They are far from any speech."""
        return self.speech is None or any(
            start - _NEAR_SPEECH < word.end and word.start < end + _NEAR_SPEECH for start, end in self.speech
        )

    def __str__(self) -> str:
        return f"{self.key} at {self.audio.start:.1f} s"


class Recognizer:
    """An encoder, any quantizer, an acoustic model and a decoding graph. Make one with `load`.

    It can be pickled. The copy loads its weights from the same files when it is first used.
    """

    def __init__(self, folder: Path, device: str, encoder: str | None, detect_speech: bool) -> None:
        # The graph is read on first use, so the path must not lead through a link that a later run may change.
        self.path, self.device = folder.resolve(), device
        """The recognizer's folder, and where its networks run."""
        self._header = header = read_header(folder)
        spec = FrameSpec.from_dict(header["inputs"]["spec"])
        encoder = encoder or held_encoder(self.path)
        self._graph_dir, self._phrases, self._boost = self.path, list[Phrase](), DEFAULT_BOOST
        self._spec, self._detect_speech = spec, detect_speech
        self.frame_shift: float = spec.frame_shift
        """Seconds from one frame of the acoustic model's inputs to the next."""
        self.codebook_size: int | None = spec.codes.codebook_size if spec.codes else None
        self.num_codebooks: int | None = spec.codes.num_codebooks if spec.codes else None
        """Both are None if the model takes continuous features."""
        self._front_end: Tokenizer | Encoder
        if spec.codes:
            penalty = spec.codes.duration_penalty
            self._front_end = Tokenizer.load(self.path / "quantizer", device, encoder=encoder, duration_penalty=penalty)
        elif spec.is_foreign:
            raise EspressoError(
                f"{folder} was trained on another tool's features.", "Dump those, and run steps/decode.py."
            )
        else:
            self._front_end = Encoder.like(spec, header["inputs"]["precision"], folder, encoder, device)
        self._score  # noqa: B018 (a damaged model is reported by `load`, and not by the first call)

    @classmethod
    def load(
        cls, experiment: PathLike, device: str = "cpu", *, encoder: PathLike | None = None, detect_speech: bool = True
    ) -> "Recognizer":
        """Load the recognizer that stage 8 packed.

        `experiment` is a recognizer's folder, any folder above it, or its name on the hub. Of several recognizers, the
        best on dev is taken.
        `encoder` is the new place of an encoder that has moved. With `detect_speech`, words are given only where
        voice activity detection finds speech.
        """
        return cls(find_recognizer(experiment), device, os.fspath(encoder) if encoder else None, detect_speech)

    def with_words(self, words: Iterable[str] | os.PathLike[str], boost: float = DEFAULT_BOOST) -> "Recognizer":
        """A recognizer that also knows these words and phrases, and favours them. It shares this one's networks.

        Each item, or each line of the file, is a word or a phrase, and then optionally a tab and its phones. It becomes
        e to the `boost` times as likely as an average word. That holds for any words that were added before, too.
        """
        require_lexicon(self.path, "take new words")
        if not (isinstance(boost, int | float) and abs(boost) <= MOST_BOOST):
            raise EspressoError(f"the boost is {boost!r}.", f"Give a number from -{MOST_BOOST} to {MOST_BOOST}.")
        with _without_garbage_collection():
            phrases = self._vocabulary.phrases(read_entries(words))
            return self._changed(self._graph_dir, list(dict.fromkeys(self._phrases + phrases)), boost)

    def with_lm(self, lm: PathLike) -> "Recognizer":
        """A recognizer whose graph has this ARPA LM in place of its n-gram LMs. It shares this one's networks.

        Kaldi's programs compile the graph once, into the cache. They are installed if they are missing.
        """
        require_lexicon(self.path, "take another LM")
        return self._changed(graph_for(self.path, Path(lm)), self._phrases, self._boost)

    def to(self, device: Any) -> "Recognizer":
        """Move the networks to a device, in place, and return self."""
        self._front_end.to(device)
        self.device = str(device)
        vars(self).pop("_score", None)
        return self

    def __call__(self, audio: Any, rate: int | None = None) -> Transcript:
        """Recognize audio of any length, in any form that a `Tokenizer` takes."""
        given = as_audio(audio, rate)
        return self.recognize({given.utterance: given})[given.utterance]

    def recognize(self, audio: Mapping[str, Audio]) -> dict[str, Transcript]:
        """Recognize many utterances, on all the cores. Times count from the start of each one's recording."""
        durations(audio)  # Every file is checked before any is decoded.
        parts = [_Part(key, part) for key, each in audio.items() for part in split_at_pauses(each)]
        speech = _find_speech(parts, audio) if self._detect_speech else {}
        if speech:
            parts = _spoken_parts(audio, speech)
        with showing_progress("transcribing") as show:
            matrices = _counted(self.acoustic_scores([part.audio for part in parts]), len(parts), show)
            found = self.decoder(matrices, self.device)
        words: dict[str, list[Word]] = {key: [] for key in audio}
        for number, part in enumerate(parts):
            timed = (word.shifted(part.audio.start) for word in found.get(str(number), []))
            words[part.key] += filter(part.may_hold, timed)
        if lost := [str(part) for number, part in enumerate(parts) if str(number) not in found]:
            warn(f"{len(lost)} too short for one frame or without a lattice, and given no words: {some(lost)}.")
        return {key: Transcript(list(within_speech(each, speech.get(key, [])))) for key, each in words.items()}

    def acoustic_scores(self, audio: list[Audio]) -> Iterator[Named]:
        """The decoder's [T, pdfs] input for each short utterance that has a frame, under its position in the list."""
        frames = self._front_end.encode_audio(audio)
        return self._score((str(number), each) for number, each in enumerate(frames) if len(each))

    def __repr__(self) -> str:
        return f"Recognizer({str(self.path)!r}, inputs={str(self._spec)!r}, device={self.device!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_score", *_OF_THE_GRAPH)}

    def _changed(self, graph_dir: Path, phrases: list[Phrase], boost: float) -> "Recognizer":
        other = copy.copy(self)  # As in pickling, this leaves out what has been loaded.
        other._graph_dir, other._phrases, other._boost, other._score = graph_dir, phrases, boost, self._score
        if graph_dir == self._graph_dir:
            other._plain_decoder, other._vocabulary = self._plain_decoder, self._vocabulary
        other.decoder  # noqa: B018 (the time is spent now, and not in the first call)
        return other

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._graph_dir)

    @cached_property
    def _plain_decoder(self) -> Decoder:
        return Decoder(self._graph_dir, self._header, neural_rescoring_of(self.path))

    @cached_property
    def decoder(self) -> Decoder:
        """The search, which takes `acoustic_scores`. This is internal."""
        if not self._phrases:
            return self._plain_decoder
        return self._plain_decoder.with_words(self._phrases, self._vocabulary.size, self._boost)

    @cached_property
    def _score(self) -> Callable[[Iterable[Named]], Iterator[Named]]:
        """The acoustic model, ready to run."""
        from espresso_ext.acoustic.ensemble import Ensemble
        from espresso_ext.compute.device import choose_device

        files, prior = [self.path / member_name(n + 1) for n in range(self._header["members"])], self.path / "prior.vec"
        ensemble = Ensemble.load(files, None).with_prior(prior if prior.exists() else None)
        self.log_prior = np.log(np.ones(1) if ensemble.prior is None else ensemble.prior, dtype=np.float32)
        """What the scores lack to be log posteriors."""
        return ensemble.compiled(choose_device(self.device))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading a lexicon makes so many objects that Python's searches for cycles among them would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_speech(parts: list[_Part], audio: Mapping[str, Audio]) -> dict[str, list[Span]]:
    """Each utterance's stretches of speech."""
    speech: dict[str, list[Span]] = {key: [] for key in audio}
    with showing_progress("finding speech") as show:
        found = _counted(speech_spans_of_each([part.audio for part in parts]), len(parts), show)
        for part, spans in zip(parts, found, strict=True):
            speech[part.key] += spans
    if silent := [str(_Part(key, each)) for key, each in audio.items() if not speech[key]]:
        warn(f"found no speech, and so no words, in {some(silent)}.")
    return speech


def _spoken_parts(audio: Mapping[str, Audio], speech: Mapping[str, list[Span]]) -> list[_Part]:
    """The parts to decode. Short audio with any speech stays whole, and long audio is cut again, without its pauses."""
    spoken = []
    for key, each in audio.items():
        if each.duration() > MAX_UTTERANCE_SECONDS:
            spoken += [_Part(key, piece) for piece in utterances(each, speech[key], _MAX_PAUSE)]
        elif speech[key]:
            spoken.append(_Part(key, each, speech[key]))
    return spoken


def _counted(items: Iterable[Item], total: int, show: Callable[[float], None]) -> Iterator[Item]:
    for number, item in enumerate(items, 1):
        show(number / total)
        yield item
