"""Frame targets. This is the one place where the encoder's frame rate meets the alignments'."""

from pathlib import Path

import numpy as np

from espresso_ext.data.datadir import same_utterances
from espresso_ext.errors import EspressoError
from espresso_ext.store import ArrayStore

_PRIOR_FLOOR = 5e-6
_MAX_DRIFT = 2
"""Input frames by which an alignment may differ in length: the two front ends round the last frame differently."""


def open_inputs(path: Path) -> ArrayStore:
    return ArrayStore(path, "the tokens (and stage 3 the features)", 5)


class LabelledFrames:
    """Inputs with their pdfs. The network gives `upsample` outputs a frame, so it decodes at the graph's own rate."""

    def __init__(self, inputs: Path, alignments: Path) -> None:
        self.inputs, self.alignments = open_inputs(inputs), ArrayStore(alignments, "the alignments", 2)
        source = self.alignments.source
        if "num_pdfs" not in source:
            raise EspressoError(f"{alignments} holds no alignments.", "Give the output of steps/align.py.")
        self.num_pdfs: int = source["num_pdfs"]
        self.tree: str = source["tree"]
        ratio = self.inputs.spec.frame_shift / source["frame_shift"]
        self.upsample = round(ratio)
        if abs(ratio - self.upsample) > 1e-6:
            raise EspressoError(
                f"the frames of {inputs} last {ratio:g} times those of {alignments}.",
                "Use an encoder whose frame shift is a multiple of the alignments'.",
            )
        same_utterances(self.inputs, inputs, self.alignments, alignments)
        frames, labels = self.inputs.lengths(), self.alignments.lengths()
        self.lengths = {key: count for key, count in frames.items() if count and labels[key]}
        self.left_out = [key for key in frames if key not in self.lengths]
        for key, count in self.lengths.items():
            if abs(labels[key] - count * self.upsample) > _MAX_DRIFT * self.upsample:
                raise EspressoError(
                    f"utterance {key} has {count} frames in {inputs}, but {labels[key]} in {alignments}, "
                    f"where there should be about {count * self.upsample}.",
                    "Make both from the same audio: run stage 2 and the later stages again.",
                )
        if not self.lengths:
            raise EspressoError(f"no utterance of {inputs} has frames and an alignment.", "See stage 2's warnings.")

    def targets(self, utterance: str) -> np.ndarray:
        """The pdfs, cut or extended with the last one to the length of the network's output."""
        pdfs = self.alignments[utterance][:, 0]
        return pdfs[np.minimum(np.arange(self.lengths[utterance] * self.upsample), len(pdfs) - 1)]

    def state_prior(self) -> np.ndarray:
        """How often each pdf occurs, with a floor so that its logarithm is finite."""
        counts = np.zeros(self.num_pdfs)
        for utterance in self.lengths:
            counts += np.bincount(self.targets(utterance), minlength=self.num_pdfs)
        prior = np.maximum(counts / counts.sum(), _PRIOR_FLOOR)
        return prior / prior.sum()
