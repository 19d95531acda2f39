"""Frame-level cross-entropy with the pdfs of a GMM's alignments."""

from typing import TYPE_CHECKING

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.objectives.base import Loss, Objective
from espresso_ext.runtime.errors import EspressoError

if TYPE_CHECKING:
    from torch import Tensor


class CrossEntropy(Objective):
    name = "cross_entropy"
    title = "cross-entropy"
    targets = "alignments"

    def loss(self, outputs: "Tensor", lengths: "Tensor", targets: "Tensor") -> Loss:
        real = targets >= 0
        log_posteriors, pdfs = outputs[real].log_softmax(1), targets[real]
        correct = int((log_posteriors.argmax(1) == pdfs).sum())
        return Loss(self.frame_losses(log_posteriors, pdfs).sum(), {"accuracy": correct})

    def frame_losses(self, log_posteriors: "Tensor", pdfs: "Tensor") -> "Tensor":
        """The loss of each real frame, from its [N, pdfs] log posteriors and its [N] true pdfs."""
        return -log_posteriors.gather(1, pdfs[:, None])[:, 0]

    @classmethod
    def check_training(cls, chunking: Chunking, warps_time: bool) -> None:
        if warps_time:
            raise EspressoError("time warping would move the frames away from their labels.", "Set time_warp_W to 0.")
