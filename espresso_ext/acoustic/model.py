"""`final.pt`: a trained network with all that decoding needs, loadable without fairseq."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from espresso_ext.acoustic.tdnn import Tdnn, TdnnShape
from espresso_ext.errors import EspressoError
from espresso_ext.files import check_version, require
from espresso_ext.spec import FrameSpec

VERSION = 1


def as_input(frames: np.ndarray) -> Tensor:
    return torch.from_numpy(frames.astype(np.float32 if frames.dtype.kind == "f" else np.int64))


@dataclass(frozen=True)
class AcousticModel:
    network: Tdnn
    state_prior: Tensor
    spec: FrameSpec
    tree: str
    """The fingerprint of the tree whose pdfs the outputs are."""

    def save(self, path: Path) -> None:
        stored = {
            "version": VERSION,
            "arch": "speech_tdnn",
            "shape": asdict(self.network.shape),
            "weights": self.network.state_dict(),
            "state_prior": self.state_prior,
            "spec": self.spec.to_dict(),
            "tree": self.tree,
        }
        torch.save(stored, path)

    @classmethod
    def load(cls, path: Path) -> "AcousticModel":
        try:
            stored = torch.load(require(path, "the acoustic model", 6), map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
            stored = None
        if not isinstance(stored, dict) or "weights" not in stored:
            raise EspressoError(
                f"{path} is damaged, or is no exported acoustic model.", "Give the final.pt of stage 6."
            )
        check_version(path, stored, VERSION)
        network = Tdnn(TdnnShape(**stored["shape"]))
        network.load_state_dict(stored["weights"])
        return cls(network.eval(), stored["state_prior"], FrameSpec.from_dict(stored["spec"]), stored["tree"])

    @torch.inference_mode()
    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        """[T, width] inputs to log posteriors less the log prior, at the graph's frame rate."""
        device = self.network.fc_out.weight.device
        logits = self.network(as_input(frames)[None].to(device), torch.tensor([len(frames)], device=device))[0]
        return (logits.log_softmax(1).cpu() - self.state_prior.log()).numpy()
