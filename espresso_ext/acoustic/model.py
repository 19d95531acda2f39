"""A trained network with everything that decoding needs. It loads from `final.pt` or a checkpoint, without fairseq."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.networks import Ends, Network, build_network
from espresso_ext.acoustic.objectives import CrossEntropy, LatticeFreeMmi, Objective, stored_objective
from espresso_ext.acoustic.resampling import NETWORK_SHIFT, Resampling
from espresso_ext.acoustic.statistics import read_cmvn
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import check_version, require
from espresso_ext.runtime.pickles import load_torch, plain
from espresso_ext.stores.spec import FrameSpec

VERSION = 4
_RENAMES = {r"conv_layers_before\.": "pre_encoder.", r"\blstm\.(\w+)_l(\d+)": r"lstm.\2.\1_l0"}
_UNUSED = re.compile(r"\.version$|\._float_tensor$")


def as_input(frames: np.ndarray, cmvn: np.ndarray | None = None) -> Tensor:
    frames = frames if cmvn is None else (frames - cmvn[0]) / cmvn[1]
    return torch.from_numpy(frames.astype(np.float32 if frames.dtype.kind == "f" else np.int64))


@dataclass(frozen=True)
class AcousticModel:
    network: Network
    state_prior: np.ndarray | None
    spec: FrameSpec
    tree: str | None = None
    """The fingerprint of the tree whose pdfs the outputs are. Espresso's checkpoints have none."""
    objective: type[Objective] = CrossEntropy
    chunking: Chunking = field(default_factory=Chunking)
    cmvn: np.ndarray | None = None

    @property
    def num_pdfs(self) -> int:
        return self.network.ends.num_pdfs

    @property
    def frame_shift(self) -> float:
        """Seconds from one row of outputs to the next."""
        if self.network.ends.ratio:  # An older model's spec may hold only the assumed rate of another tool's features.
            return FRAME_SHIFT
        return (NETWORK_SHIFT if self.resampling else self.spec.frame_shift) * self.network.stride

    @property
    def resampling(self) -> Resampling | None:
        """What is done to the tokens before the network takes them."""
        return Resampling.of(self.spec)

    def header(self) -> dict[str, Any]:
        """Everything except the network and the prior. Our fairseq checkpoints store this too."""
        return {
            "version": VERSION,
            "ends": asdict(self.network.ends),
            "spec": self.spec.to_dict(),
            "tree": self.tree,
            "objective": self.objective.name,
            "chunking": asdict(self.chunking),
            "cmvn": None if self.cmvn is None else torch.tensor(self.cmvn),
        }

    def save(self, path: Path) -> None:
        network, prior = self.network, None if self.state_prior is None else torch.tensor(self.state_prior).float()
        stored = {"arch": network.names[0], "config": asdict(network.config), "weights": network.state_dict()}
        torch.save(self.header() | stored | {"state_prior": prior}, path)


def load_model(
    path: Path, inputs: FrameSpec | None = None, overrides: Mapping[str, Any] | None = None, with_cmvn: bool = True
) -> AcousticModel:
    """Load a `final.pt`, or a checkpoint of fairseq or Espresso.

    Espresso's checkpoints do not describe their features, so they need `inputs`. They also hold only the name of their
    CMVN file. If `with_cmvn` is false, that file is not read and the statistics are left empty.
    """
    stored = load_torch(require(path, "the acoustic model", 6))
    if "cfg" in stored and "encoder.fc_out.weight" in stored.get("model", ()):
        stored = _from_fairseq(path, stored, inputs, with_cmvn)
    elif "weights" not in stored:
        raise EspressoError(
            f"{path} is not an acoustic model.", "Give stage 6's final.pt, or a hybrid model's checkpoint."
        )
    check_version(path, stored, VERSION)
    stored = _from_version_1(stored) if stored["version"] == 1 else stored
    network = build_network(stored["arch"], {**stored["config"], **(overrides or {})}, Ends(**stored["ends"]))
    if unused := [name for name in overrides or () if not hasattr(network.config, name)]:
        warn(f"{some(map(str, unused))} in the overrides: {stored['arch']} has no such setting.")
    _load_weights(path, network, stored["weights"])
    prior, cmvn = (
        None if stored.get(name) is None else stored[name].numpy().copy() for name in ("state_prior", "cmvn")
    )
    if prior is not None and len(prior) != network.ends.num_pdfs:
        raise EspressoError(
            f"{path} has {network.ends.num_pdfs} pdfs, but its prior has {len(prior)}.", "Train it with its own prior."
        )
    spec, chunking = FrameSpec.from_dict(stored["spec"]), Chunking(**stored["chunking"])
    return AcousticModel(network.eval(), prior, spec, stored["tree"], stored_objective(stored, path), chunking, cmvn)


def current_names(weights: Mapping[str, Any]) -> dict[str, Any]:
    """A fairseq model's weights under our names, whichever of Espresso's layouts they have."""
    for pattern, replacement in _RENAMES.items():
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return {name: value for name, value in weights.items() if not _UNUSED.search(name)}


def _from_fairseq(path: Path, stored: dict[str, Any], inputs: FrameSpec | None, with_cmvn: bool) -> dict[str, Any]:
    cfg, weights = plain(stored["cfg"] or {"model": stored["args"], "task": stored["args"]}), stored["model"]
    config, task = cfg["model"], cfg["task"]
    # Older files lack this setting, but the names of their weights show it.
    config.setdefault("encoder_multilayer_rnn_as_single_module", "encoder.lstm.weight_ih_l0" in weights)
    header = (stored.get("task_state") or {}).get("espresso_ext")
    if not header:
        if inputs is None or inputs.codes:
            raise EspressoError(f"{path} was trained on features.", "Give features, as an .scp file or a json.")
        dim = weights.get("encoder.tdnn.0.tdnn.weight", torch.empty(0, inputs.dim)).shape[1]
        stats = task.get("global_cmvn_stats_path")
        cmvn = (read_cmvn(Path(stats), dim) if with_cmvn else np.zeros((2, 0))) if stats else None
        criteria = config.get("criterion"), (cfg.get("criterion") or {}).get("_name")
        header = {
            "version": VERSION,
            "ends": asdict(Ends(dim, len(weights["encoder.fc_out.bias"]), in_channels=task.get("feat_in_channels", 1))),
            "spec": FrameSpec.foreign(dim, inputs.frame_shift).to_dict(),
            "tree": None,
            "objective": (LatticeFreeMmi if LatticeFreeMmi.name in criteria else CrossEntropy).name,
            "chunking": asdict(Chunking.of(task)),
            "cmvn": None if cmvn is None else torch.tensor(cmvn),
        }
    named = current_names(weights).items()
    ours = {
        name.removeprefix("encoder."): value for name, value in named if re.match(r"encoder\.(?!embedding\.p)", name)
    }
    arch = config.get("arch") or config.get("_name")
    return header | {"arch": arch, "config": config, "weights": ours, "state_prior": weights.get("state_prior")}


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    shape = stored["shape"]
    lists = {name: str(shape[name]) for name in ("hidden_sizes", "kernel_sizes", "dilations")}
    ends = Ends(
        shape["num_codebooks"] or shape["input_dim"], shape["num_pdfs"], shape["codebook_size"], shape["upsample"]
    )
    return stored | {
        "config": lists | {"embed_dim": shape["input_dim"]},
        "ends": asdict(ends),
        "chunking": {},
    }


def _load_weights(path: Path, network: Network, weights: dict[str, Tensor]) -> None:
    expected, found = (
        {name: tuple(value.shape) for name, value in each.items()} for each in (network.state_dict(), weights)
    )
    for name in expected | found:
        if expected.get(name) != found.get(name):
            raise EspressoError(
                f"{path} has {found.get(name, 'nothing')} for {name}, where its settings and inputs of width "
                f"{network.ends.input_dim} call for {expected.get(name, 'nothing')}.",
                "Give the features that it was trained on, and no overrides that change its sizes.",
            )
    if not all(value.isfinite().all() for value in weights.values()):
        raise EspressoError(f"{path} holds NaN or infinite weights.", "Give an earlier checkpoint, or train again.")
    network.load_state_dict(weights)
