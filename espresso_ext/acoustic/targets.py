"""Inputs paired with their targets. This is where the frame rates of the inputs and the alignments are reconciled."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.cut_inputs import CutInputs
from espresso_ext.acoustic.espresso_data import JsonStore
from espresso_ext.acoustic.inputs import open_training_inputs
from espresso_ext.acoustic.objectives.base import Targets
from espresso_ext.acoustic.objectives.ctc import fewest_frames
from espresso_ext.acoustic.resampling import NETWORK_SHIFT, ResampledTokens, Resampling
from espresso_ext.acoustic.statistics import prior_of_counts
from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.kaldi.alignments import open_alignments
from espresso_ext.kaldi.chain import Numerators
from espresso_ext.kaldi.ctc import spelt, units_of
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest
from espresso_ext.stores.arrays import ArrayStore
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import describe, is_unnamed, same_shift
from espresso_ext.stores.opening import open_any
from espresso_ext.stores.spec import MAX_DRIFT, FrameSpec

_WINDOW_SECONDS = 0.025
NO_PATH = "no path of its target fits the frames of"
_TEACHER_SHIFT = " To give the teacher another frame shift, use utils/convert_store.py --to store --frame-shift."


class Supervised(ABC):
    """The utterances that have both frames and targets."""

    target_name: ClassVar[str]
    """What one utterance's target is called in messages."""
    unfit: ClassVar[str] = "have no path that fits"
    """What messages say of the utterances whose targets do not fit their frames."""
    inputs: Store
    """The frames as the network takes them."""
    spec: FrameSpec
    """The frames as they were given, before any resampling."""
    targets_path: Path
    targets_id: str
    num_pdfs: int
    tree: str | None = None
    ratio = 0
    """The number of outputs that the network must give for each input frame. If it is 0, the strides decide."""
    teacher: Store | None = None
    """Codebook indexes of the same utterances, for distillation."""

    @classmethod
    @abstractmethod
    def open(
        cls, inputs: Path, targets: Path, frame_shift: float | None = None, codebook_size: int | None = None
    ) -> "Supervised":
        """Pair a store of inputs with the folder of their targets. The options describe another tool's inputs."""

    @classmethod
    @abstractmethod
    def open_json(cls, file: Path, num_pdfs: int) -> "Supervised":
        """Read one split of Espresso's json data."""

    @property
    def unnamed_codebook_size(self) -> int | None:
        """The codebook size of another tool's tokens. The other sets are opened with that of the training set."""
        return self.spec.codes.codebook_size if self.spec.codes and is_unnamed(self.spec.codes) else None

    def check_stride(self, stride: int) -> None:  # noqa: B027
        """Refuse a network whose subsampling gives its outputs another frame rate than that of the targets."""

    def state_prior(self) -> np.ndarray | None:
        """The frequency of each pdf, if the targets give it."""
        return None

    def add_teacher(self, path: Path) -> None:
        teacher = open_any(path, "the teacher's tokens", 5)
        if teacher.dtype.kind == "f" or "spec" not in teacher.source:
            raise EspressoError(f"{path} holds no tokens.", "Give stage 5's output, or cuts with codebook_indexes.")
        if lacking := [key for key in self.lengths if key not in teacher]:
            raise EspressoError(
                f"the teacher, {path}, lacks {some(lacking, 3)} of {self.inputs.path}. It has {some(teacher, 3)}.",
                "Make both from the same data dir.",
            )
        rows, shift, own = teacher.lengths(), teacher.spec.frame_shift, self.inputs.spec.frame_shift
        for key, count in self.lengths.items():
            if abs(rows[key] * shift - count * own) > MAX_DRIFT * max(shift, own) + 1e-6:
                raise EspressoError(
                    f"utterance {key} has {count} frames of {own} s in {self.inputs.path}, but {rows[key]} "
                    f"frames of {shift} s in {path}.",
                    "Make both from the same data dir." + ("" if teacher.knows_frame_shift else _TEACHER_SHIFT),
                )
        self.teacher = teacher

    def check_same_kind(self, other: "Supervised") -> None:
        if self.spec != other.spec and self.unnamed_codebook_size:
            ours, theirs = (f"{each.spec}, {each.spec.frame_shift:g} s apart" for each in (self, other))
            raise EspressoError(
                f"{self.inputs.path} holds {ours}, but {other.inputs.path} holds {theirs}.",
                "Make both with the same tokenizer, and give both the same frame shift.",
            )
        if self.spec != other.spec:
            self.spec.check(other.spec, f"{self.inputs.path} holds", other.inputs.path)
        self._check_same_pdfs(other)

    def warnings_on(self, dev: "Supervised") -> list[str]:
        """What a model of this training set cannot get right in `dev`."""
        return []

    def _check_same_pdfs(self, other: "Supervised") -> None:
        if (self.tree, self.num_pdfs, self.ratio) != (other.tree, other.num_pdfs, other.ratio):
            raise EspressoError(
                f"{self.targets_path} ({self.num_pdfs} pdfs) and {other.targets_path} ({other.num_pdfs} pdfs) come "
                "from different GMMs.",
                "Make both with the same GMM.",
            )

    def _set_inputs(self, inputs: Store, alignments: Store | None) -> None:
        """Set `inputs` and `spec`. Alignments that know their frame rate say how long each utterance lasts."""
        shift = alignments.source.get("frame_shift") if alignments else None
        seconds = (
            {key: count * shift for key, count in alignments.lengths().items() if count} if alignments and shift else {}
        )
        resampling = Resampling.of(inputs.spec)
        if resampling or is_unnamed(inputs.spec.codes):
            _check_durations(inputs, seconds, self.targets_path)
        if resampling:
            self.spec, self.inputs = inputs.spec, ResampledTokens(inputs, resampling, seconds)
            return
        if seconds and not inputs.knows_frame_shift:
            # Another tool's features do not record their frame rate, so it is inferred from their lengths.
            inferred = max(1, round(_mean_shift(inputs, seconds) / FRAME_SHIFT)) * FRAME_SHIFT
            inputs = inputs if same_shift(inferred, inputs.spec.frame_shift) else describe(inputs, inferred)
        self.spec, self.inputs = inputs.spec, inputs

    def _select_utterances(self, with_targets: Collection[str]) -> None:
        """Set `lengths` for the utterances that have frames and a target, and list the others as `left_out`."""
        frames = self.inputs.lengths()
        self.lengths = {key: count for key, count in frames.items() if count and key in with_targets}
        self.left_out = [key for key in frames if key not in self.lengths]
        if not self.lengths:
            raise EspressoError(
                f"no utterance of {self.inputs.path} has frames and a target in {self.targets_path}.",
                f"Make both from the same data dir. The inputs have {some(frames, 3)}; "
                f"the targets have {some(with_targets, 3) or 'no utterance'}.",
            )


class LabelledFrames(Supervised):
    """Inputs with a pdf for each frame. With our alignments, the network's outputs have the alignments' frame rate."""

    target_name = "an alignment"

    @classmethod
    def open(
        cls, inputs: Path, targets: Path, frame_shift: float | None = None, codebook_size: int | None = None
    ) -> "LabelledFrames":
        return cls(open_training_inputs(inputs, frame_shift, codebook_size), open_alignments(targets))

    @classmethod
    def open_json(cls, file: Path, num_pdfs: int) -> "LabelledFrames":
        store = JsonStore(file)
        return cls(store, store.alignments(), num_pdfs)

    def __init__(self, inputs: Store, alignments: Store, num_pdfs: int = 0) -> None:
        """`num_pdfs` is for alignments that do not describe their tree. They must have one label per input frame."""
        self.alignments, source = alignments, alignments.source
        self.targets_path, self.targets_id = alignments.path, alignments.id
        self.num_pdfs, self.tree = source.get("num_pdfs", num_pdfs), source.get("tree")
        # Our stores list every utterance. Kaldi's alignment dirs omit those that failed, so they may differ.
        if isinstance(inputs, ArrayStore) and isinstance(alignments, ArrayStore):
            same_utterances(inputs, inputs.path, alignments, alignments.path)
        self._set_inputs(inputs, alignments)
        if "frame_shift" in source:
            ratio = self.inputs.spec.frame_shift / source["frame_shift"]
            self.ratio = round(ratio)
            if abs(ratio - self.ratio) > 1e-6:
                raise EspressoError(
                    f"the frames of {inputs.path} last {ratio:g} times those of {alignments.path}.",
                    "Use an encoder whose frame shift is a multiple of the alignments'.",
                )
        labels, self.per_frame = alignments.lengths(), self.ratio or 1
        self._select_utterances({key for key, count in labels.items() if count})
        for key, count in self.lengths.items():
            if abs(labels[key] - count * self.per_frame) > MAX_DRIFT * self.ratio:
                raise EspressoError(
                    f"utterance {key} has {count} frames in {inputs.path}, but {labels[key]} in {alignments.path}, "
                    f"where there should be {'about ' if self.ratio else ''}{count * self.per_frame}.",
                    "Make both from the same audio: run stage 2 and the later stages again.",
                )
            if not self.ratio and not 0 <= alignments[key].min() <= alignments[key].max() < self.num_pdfs:
                raise EspressoError(
                    f"utterance {key} has pdfs from {alignments[key].min()} to {alignments[key].max()} in "
                    f"{alignments.path}, but --num-targets is {self.num_pdfs}.",
                    "Give the tree's number of pdfs, and alignments that have been through ali-to-pdf.",
                )

    def targets(self, utterance: str) -> np.ndarray:
        """Exactly `per_frame` pdfs for each input frame. The alignment is cut, or its last pdf is repeated."""
        return self.alignments[utterance][:, 0].take(np.arange(self.lengths[utterance] * self.per_frame), mode="clip")

    def state_prior(self) -> np.ndarray:
        counts = np.zeros(self.num_pdfs)
        for utterance in self.lengths:
            counts += np.bincount(self.targets(utterance), minlength=self.num_pdfs)
        return prior_of_counts(counts)


class GraphedFrames(Supervised):
    """Inputs with the `file:offset` of their numerator graphs."""

    target_name = "a graph"
    alignments: Store | None = None
    """Pdfs at the frame rate of the network's outputs. The numerators' paths must stay close to them."""

    @classmethod
    def open(
        cls, inputs: Path, targets: Path, frame_shift: float | None = None, codebook_size: int | None = None
    ) -> "GraphedFrames":
        store, numerators = open_training_inputs(inputs, frame_shift, codebook_size), Numerators(targets)
        same_utterances(store, inputs, numerators.utterances, targets)
        if not numerators.places:
            raise EspressoError(
                f"no utterance of {targets} has a graph: each has phones in an order that the training set never had.",
                "Give more training speech. Or train from nothing, with --criterion cross_entropy or fewer phones.",
            )
        data = cls(store, numerators.places, targets, numerators.num_pdfs, numerators.alignments)
        data.tree, data.targets_id = numerators.tree, numerators.id
        return data

    @classmethod
    def open_json(cls, file: Path, num_pdfs: int) -> "GraphedFrames":
        store = JsonStore(file)
        return cls(store, store.places("numerator_fst"), file, num_pdfs)

    def __init__(
        self, inputs: Store, places: Mapping[str, str], path: Path, num_pdfs: int, alignments: Store | None = None
    ) -> None:
        self.places, self.targets_path, self.num_pdfs, self.alignments = places, path, num_pdfs, alignments
        self._set_inputs(inputs, alignments)
        self._select_utterances(places)

    def check_stride(self, stride: int) -> None:
        for key, labels in (self.alignments.lengths() if self.alignments else {}).items():
            if key in self.lengths and abs(labels - self.lengths[key] / stride) > MAX_DRIFT:
                raise EspressoError(
                    f"utterance {key} gives {self.lengths[key] // stride} frames from {self.inputs.path}, but has "
                    f"{labels} in {self.targets_path}.",
                    "Make both from the same audio, with a --subsampling in make_chain.py that gives the model's rate.",
                )


class TranscribedFrames(Supervised):
    """Inputs with the transcripts of a data dir. The pdfs are those of its own letters."""

    target_name = "a transcript"
    unfit = "have more letters than frames"

    @classmethod
    def open(
        cls, inputs: Path, targets: Path, frame_shift: float | None = None, codebook_size: int | None = None
    ) -> "TranscribedFrames":
        return cls(open_training_inputs(inputs, frame_shift, codebook_size), DataDir(targets))

    @classmethod
    def open_json(cls, file: Path, num_pdfs: int) -> "TranscribedFrames":
        raise EspressoError(f"CTC takes its transcripts from a data dir, not from {file}.", "Use steps/train_am.py.")

    def __init__(self, inputs: Store, data: DataDir) -> None:
        self.text, self.targets_path, self.targets_id = data.text(), data.path, data.text_id()
        same_utterances(inputs, inputs.path, self.text, data.path)
        self.units = units_of(self.text.values())
        self.num_pdfs, self.tree = len(self.units), digest(self.units)
        self._set_inputs(inputs, None)
        self._select_utterances(self.text)

    def targets(self, utterance: str) -> tuple[str, ...]:
        return spelt(self.text[utterance])

    def check_stride(self, stride: int) -> None:
        unfit = [key for key, count in self.lengths.items() if fewest_frames(self.targets(key)) > -(-count // stride)]
        if len(unfit) > len(self.lengths) / 2:
            raise EspressoError(
                f"{len(unfit)} of the {len(self.lengths)} in {self.targets_path} {self.unfit}: {some(unfit)}.",
                "Check that the transcripts are those of the audio, or give a lower --subsampling.",
            )

    def warnings_on(self, dev: Supervised) -> list[str]:
        assert isinstance(dev, TranscribedFrames)
        new = sorted(set(dev.units) - set(self.units))
        problem = (
            f"{dev.targets_path} has {len(new)} letters that {self.targets_path} lacks, which the model cannot write"
        )
        return [f"{problem}: {some(new)}."] if new else []

    def _check_same_pdfs(self, other: Supervised) -> None:
        """The objective numbers the letters of every set as those of the training set."""


TARGETS: dict[Targets, type[Supervised]] = {
    "alignments": LabelledFrames,
    "numerators": GraphedFrames,
    "transcripts": TranscribedFrames,
}
"""The class for each value of `Objective.targets`."""


def _mean_shift(inputs: Store, seconds: Mapping[str, float]) -> float:
    frames = {key: count for key, count in inputs.lengths().items() if count and key in seconds}
    return sum(seconds[key] for key in frames) / max(1, sum(frames.values()))


def _check_durations(tokens: Store, seconds: Mapping[str, float], targets: Path) -> None:
    """Refuse a wrong frame shift, and tokens of other audio. A tokenizer may pad its audio to a whole token."""
    shift = tokens.spec.frame_shift
    allowed = MAX_DRIFT * max(shift, NETWORK_SHIFT) + _WINDOW_SECONDS
    for key, count in tokens.lengths().items():
        if count and key in seconds and abs(count * shift - seconds[key]) > allowed:
            raise EspressoError(
                f"utterance {key} has {count} frames of {shift:g} s in {tokens.path}, but lasts "
                f"{seconds[key]:.2f} s in {targets}. "
                f"On average, there is a frame every {_mean_shift(tokens, seconds):.3g} s.",
                "Give tokens of the same audio, with their repeats, and their --frame-shift.",
            )


def check_augmentation(data: Supervised, chunking: Chunking, has_noise: bool) -> None:
    if has_noise and not isinstance(data.inputs, CutInputs):
        raise EspressoError(f"noise cannot be mixed into {data.inputs.path}.", "Train on cuts: see utils/make_cuts.py.")
    if isinstance(data.inputs, CutInputs) and (chunking.chunk_width or chunking.label_delay):
        raise EspressoError(
            "cuts are always trained on as whole utterances.",
            "Drop --chunk-width and --label-delay, or store the features.",
        )
