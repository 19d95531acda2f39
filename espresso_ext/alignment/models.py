"""The networks that can align: one of our recognizers, or a pretrained model with a CTC head."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from more_itertools import peekable

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.data.audio import Audio
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.checkpoints.hub import has_model
from espresso_ext.encoders.checkpoints.transformers_files import CONFIG
from espresso_ext.encoders.feature_source import BF16_IF_FAST, FeatureSource
from espresso_ext.encoders.to_store import encoder_id
from espresso_ext.kaldi.ctc import SPACE
from espresso_ext.kaldi.lang import LEXICON, NOISE, SILENCE, UNITS, read_pronunciations
from espresso_ext.lm.lexicon import Lexicon
from espresso_ext.recognition.encoder_heads.ctc import CtcHead, classifier
from espresso_ext.recognition.encoder_heads.head import CannotTranscribe
from espresso_ext.recognition.packing import HEADER, find_recognizer, held_encoder, read_header, require_lexicon
from espresso_ext.recognition.recognizer import Recognizer
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import digest, digest_files, read_lines
from espresso_ext.runtime.output import files_of_step
from espresso_ext.runtime.records import read_record, written_files
from espresso_ext.runtime.values import is_hub_name
from espresso_ext.stores.spec import FrameSpec

_MMI_SCALE, _MMI_LEAST_CONFIDENCE = 2.0, 0.45
"""LF-MMI's outputs are much flatter than posteriors, so that any text would fit. Both values were chosen on
speechocean762's dev set, where they part 95% of the true sentences from about as many wrong ones."""


class Model(ABC):
    """It is cheap to make and to pickle. Only `logits` loads the weights."""

    outputs: list[str]
    """The phone or letter of each output of the network. Silence and CTC's blank are both SIL."""
    frame_shift: float
    is_ctc: bool
    least_confidence = 0.0
    """A sentence whose words have a lower median confidence was not spoken, whatever the rest of the text has."""

    @cached_property
    def units(self) -> list[str]:
        """The phones or letters of which words are made."""
        return sorted(set(self.outputs) - {SILENCE, SPACE, NOISE})

    def lexicon(self) -> Lexicon:
        """A CTC model needs none, since it spells its words."""
        return {}

    @abstractmethod
    def identities(self) -> dict[str, str]:
        """Fingerprints of all that the model reads, for a step's inputs."""

    @abstractmethod
    def logits(self, audio: list[Audio]) -> Iterator[np.ndarray]:
        """The [frames, outputs] log probabilities of each short utterance, up to a constant for each frame."""


def open_model(name: str, device: str, encoder: str | None) -> Model:
    """`name` is a folder or a hub name, of either kind of model. `encoder` is a recognizer's encoder, if it moved."""
    is_pretrained = has_model(name) if is_hub_name(name) else (Path(name) / CONFIG).exists()
    if not is_pretrained or (Path(name) / HEADER).exists():
        return PackedRecognizer(find_recognizer(name), device, encoder)
    if encoder:
        raise EspressoError(f"{name} is its own encoder.", "Leave out --encoder.")
    return PretrainedCtc(Checkpoint.open(name), device)


class PackedRecognizer(Model):
    def __init__(self, folder: Path, device: str, encoder: str | None) -> None:
        require_lexicon(folder, "align")
        self._folder, self._device, self._encoder, header = folder.resolve(), device, encoder, read_header(folder)
        self.outputs = [line.strip() for _, line in read_lines(folder / UNITS)]
        objective, self._scale = stored_objective(header, folder), 1.0
        self.frame_shift, self.is_ctc = header["frame_shift"], objective.targets == "transcripts"
        if not objective.gives_posteriors:
            self._scale, self.least_confidence = _MMI_SCALE, _MMI_LEAST_CONFIDENCE

    def lexicon(self) -> Lexicon:
        """Entries such as `!SIL SIL` are left out, since they name no speech."""
        units, entries = set(self.units), {} if self.is_ctc else read_pronunciations(self._folder)
        return {word: said for word, each in entries.items() if (said := list(filter(units.issuperset, each)))}

    def identities(self) -> dict[str, str]:
        folder, spec = self._folder, FrameSpec.from_dict(read_header(self._folder)["inputs"]["spec"])
        checksums = [stamp.checksum for stamp in written_files(read_record(folder)).values()]
        inputs = {"models": digest([checksums, digest_files(folder / LEXICON)], files_of_step(folder))}
        if not spec.is_foreign:  # Loading the recognizer refuses another tool's features.
            encoder = self._encoder or held_encoder(folder)
            inputs["encoder"] = encoder_id(FeatureSource.like(spec, "fp32", folder, encoder, "cpu").checkpoint)
        return inputs

    def logits(self, audio: list[Audio]) -> Iterator[np.ndarray]:
        recognizer = Recognizer(self._folder, self._device, self._encoder, detect_speech=False)
        scored = peekable(recognizer.acoustic_scores(audio))  # Audio that is too short for a frame is not among them.
        for key in map(str, range(len(audio))):
            has_frames = scored and scored.peek()[0] == key
            scores = next(scored)[1] if has_frames else np.empty((0, len(self.outputs)))
            yield self._scale * scores + recognizer.log_prior


class PretrainedCtc(Model):
    is_ctc = True

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        try:
            if not any(kind.endswith("ForCTC") for kind in checkpoint.config.get("architectures") or []):
                raise CannotTranscribe("it has no CTC head")
            self._head = CtcHead.open(checkpoint)
            letters = [self._head.letters.get(number, "") for number in range(checkpoint.config["vocab_size"])]
            if 2 * len(pieces := [each for each in letters if len(each) > 1]) > len(letters):
                raise CannotTranscribe(f"its CTC head gives pieces of words, such as {some(pieces, 3)}")
        except CannotTranscribe as reason:
            raise EspressoError(
                f"{checkpoint.name} cannot align, since {reason}.",
                "Give a recognizer, or a model with a CTC head of letters, such as facebook/wav2vec2-base-960h.",
            ) from None
        for message in checkpoint.warnings:
            warn(message)
        self._source = FeatureSource(checkpoint, checkpoint.config["num_hidden_layers"], BF16_IF_FAST, device)
        self.outputs = [{"": SILENCE, " ": SPACE}.get(letter, letter) for letter in letters]
        self.frame_shift = checkpoint.hop / checkpoint.sample_rate

    def identities(self) -> dict[str, str]:
        return {"encoder": encoder_id(self._source.checkpoint), "head": digest_files(*self._head.files.values())}

    def logits(self, audio: list[Audio]) -> Iterator[np.ndarray]:
        classify = classifier(self._source.checkpoint)
        for pieces in self._source.features(self._source.load(), audio):
            yield classify(np.concatenate(list(pieces)))
