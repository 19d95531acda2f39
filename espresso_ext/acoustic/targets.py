"""Inputs with their targets. This is the one place where the encoder's frame rate meets the alignments'."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.cut_inputs import CutInputs, has_cut_inputs
from espresso_ext.acoustic.espresso_data import JsonStore, is_espresso_json
from espresso_ext.acoustic.statistics import prior_of_counts
from espresso_ext.data.datadir import same_utterances
from espresso_ext.kaldi.alignments import open_alignments
from espresso_ext.kaldi.chain import Numerators
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.stores.arrays import ArrayStore
from espresso_ext.stores.base import Store
from espresso_ext.stores.opening import open_any
from espresso_ext.stores.spec import MAX_DRIFT

NO_PATH = "no path of its numerator fits the frames of"


def open_inputs(path: Path) -> Store:
    if has_cut_inputs(path):
        return CutInputs(path)
    store = JsonStore(path) if is_espresso_json(path) else open_any(path, "the tokens (and stage 3 the features)", 5)
    if store.dtype.kind != "f" and not store.spec.codes:
        raise EspressoError(f"{path} does not say which quantizer made it.", "Make the tokens with stage 5.")
    return store


class Supervised:
    """The utterances that have both frames and targets."""

    inputs: Store
    targets_path: Path
    targets_id: str
    num_pdfs: int
    tree: str | None = None
    ratio = 0
    """The network's outputs for each input frame, or 0 where its strides decide."""
    teacher: Store | None = None
    """Codebook indexes of the same utterances, for distillation."""

    def learn_from(self, path: Path) -> None:
        teacher = open_any(path, "the teacher's tokens", 5)
        if teacher.dtype.kind == "f" or "spec" not in teacher.source:
            raise EspressoError(f"{path} holds no tokens.", "Give stage 5's output, or cuts with codebook_indexes.")
        rows, shift, own = teacher.lengths(), teacher.spec.frame_shift, self.inputs.spec.frame_shift
        for key, count in self.lengths.items():
            if abs(rows.get(key, 0) * shift - count * own) > MAX_DRIFT * max(shift, own) + 1e-6 or key not in rows:
                raise EspressoError(
                    f"utterance {key} has {count} frames of {own} s in {self.inputs.path}, but {rows.get(key, 'no')} "
                    f"frames of {shift} s in {path}.",
                    "Make both from the same data dir.",
                )
        self.teacher = teacher

    def check_same_kind(self, other: "Supervised") -> None:
        if self.inputs.spec != other.inputs.spec:
            self.inputs.spec.check(other.inputs.spec, f"{self.inputs.path} holds", other.inputs.path)
        if (self.tree, self.num_pdfs, self.ratio) != (other.tree, other.num_pdfs, other.ratio):
            raise EspressoError(
                f"{self.targets_path} ({self.num_pdfs} pdfs) and {other.targets_path} ({other.num_pdfs} pdfs) come "
                "from different GMMs.",
                "Make both with one.",
            )

    def _keep(self, with_targets: Collection[str]) -> None:
        frames = self.inputs.lengths()
        self.lengths = {key: count for key, count in frames.items() if count and key in with_targets}
        self.left_out = [key for key in frames if key not in self.lengths]
        if not self.lengths:
            raise EspressoError(
                f"no utterance of {self.inputs.path} has frames and a target in {self.targets_path}.",
                f"Make both from the same data dir. The first has {some(frames, 2)}; "
                f"the second {some(with_targets, 2) or 'none'}.",
            )


class LabelledFrames(Supervised):
    """Inputs with their pdfs. On our stores the network decodes at the alignments' own rate, which is the graph's."""

    def __init__(self, inputs: Store, alignments: Store, num_pdfs: int = 0) -> None:
        """`num_pdfs` is for alignments that say nothing of their tree, which must have a label for each frame."""
        self.inputs, self.alignments, source = inputs, alignments, alignments.source
        self.targets_path, self.targets_id = alignments.path, alignments.id
        self.num_pdfs, self.tree = source.get("num_pdfs", num_pdfs), source.get("tree")
        if "frame_shift" in source:
            ratio = inputs.spec.frame_shift / source["frame_shift"]
            # Another tool's features record no rate, and Kaldi's own have that of the alignments.
            self.ratio = _count_ratio(inputs, alignments) if inputs.spec.is_foreign else round(ratio)
            if not inputs.spec.is_foreign and abs(ratio - self.ratio) > 1e-6:
                raise EspressoError(
                    f"the frames of {inputs.path} last {ratio:g} times those of {alignments.path}.",
                    "Use an encoder whose frame shift is a multiple of the alignments'.",
                )
        if isinstance(inputs, ArrayStore) and isinstance(alignments, ArrayStore):  # Kaldi's leave out what failed.
            same_utterances(inputs, inputs.path, alignments, alignments.path)
        labels, self.per_frame = alignments.lengths(), self.ratio or 1
        self._keep({key for key, count in labels.items() if count})
        for key, count in self.lengths.items():
            if abs(labels[key] - count * self.per_frame) > MAX_DRIFT * self.ratio:
                raise EspressoError(
                    f"utterance {key} has {count} frames in {inputs.path}, but {labels[key]} in {alignments.path}, "
                    f"where there should be {'about ' * bool(self.ratio)}{count * self.per_frame}.",
                    "Make both from the same audio: run stage 2 and the later stages again.",
                )
            if not self.ratio and not 0 <= alignments[key].min() <= alignments[key].max() < self.num_pdfs:
                raise EspressoError(
                    f"utterance {key} has pdfs from {alignments[key].min()} to {alignments[key].max()} in "
                    f"{alignments.path}, but --num-targets is {self.num_pdfs}.",
                    "Give the tree's number of pdfs, and alignments that have been through ali-to-pdf.",
                )

    def targets(self, utterance: str) -> np.ndarray:
        """The pdfs, cut or extended with the last one to `per_frame` for each input frame."""
        return self.alignments[utterance][:, 0].take(np.arange(self.lengths[utterance] * self.per_frame), mode="clip")

    def state_prior(self) -> np.ndarray:
        counts = np.zeros(self.num_pdfs)
        for utterance in self.lengths:
            counts += np.bincount(self.targets(utterance), minlength=self.num_pdfs)
        return prior_of_counts(counts)


class GraphedFrames(Supervised):
    """Inputs with the `file:offset` of their numerator graphs, for LF-MMI."""

    alignments: Store | None = None
    """Pdfs at the network's own rate, which the numerators' paths must keep close to."""

    def __init__(self, inputs: Store, places: Mapping[str, str], path: Path, num_pdfs: int) -> None:
        self.inputs, self.places, self.targets_path, self.num_pdfs = inputs, places, path, num_pdfs
        self._keep(places)

    def check_rate(self, stride: int) -> None:
        """The alignments must have the rate of a network that subsamples by `stride`."""
        for key, labels in (self.alignments.lengths() if self.alignments else {}).items():
            if key in self.lengths and abs(labels - self.lengths[key] / stride) > MAX_DRIFT:
                raise EspressoError(
                    f"utterance {key} gives {self.lengths[key] // stride} frames from {self.inputs.path}, but has "
                    f"{labels} in {self.targets_path}.",
                    "Make both from the same audio, with a --subsampling in make_chain.py that gives the model's rate.",
                )


def open_supervised(inputs: Path, targets: Path, chain: bool) -> Supervised:
    """`targets` are alignments, ours or Kaldi's, or for LF-MMI the output of make_numerators.py."""
    store = open_inputs(inputs)
    if not chain:
        return LabelledFrames(store, open_alignments(targets))
    numerators = Numerators(targets)
    same_utterances(store, inputs, numerators.utterances, targets)
    graphed = GraphedFrames(store, numerators.places, targets, numerators.num_pdfs)
    graphed.tree, graphed.targets_id, graphed.alignments = numerators.tree, numerators.id, numerators.alignments
    return graphed


def open_espresso_split(file: Path, num_pdfs: int, chain: bool) -> Supervised:
    store = JsonStore(file)
    if chain:
        return GraphedFrames(store, store.places("numerator_fst"), file, num_pdfs)
    return LabelledFrames(store, store.alignments(), num_pdfs)


def _count_ratio(inputs: Store, alignments: Store) -> int:
    frames, labels = inputs.lengths(), alignments.lengths()
    shared = [key for key in frames if frames[key] and labels.get(key)]
    return max(1, round(sum(labels[key] for key in shared) / max(1, sum(frames[key] for key in shared))))


def check_augmentation(data: Supervised, chunking: Chunking, has_noise: bool) -> None:
    if has_noise and not isinstance(data.inputs, CutInputs):
        raise EspressoError(f"noise cannot be mixed into {data.inputs.path}.", "Train on cuts: see utils/make_cuts.py.")
    if isinstance(data.inputs, CutInputs) and (chunking.chunk_width or chunking.label_delay):
        raise EspressoError(
            "cuts are trained on whole.", "Drop --chunk-width and --label-delay, or store the features."
        )
