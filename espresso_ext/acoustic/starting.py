"""A trained model as the start of training on new data."""

from dataclasses import asdict, replace
from pathlib import Path

import torch

from espresso_ext.acoustic.model import AcousticModel, load_model
from espresso_ext.acoustic.networks import Network, build_network
from espresso_ext.acoustic.objectives import Objective
from espresso_ext.acoustic.targets import Supervised, TranscribedFrames
from espresso_ext.kaldi.lang import UNITS
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines


def load_start(file: Path, data: Supervised, objective: type[Objective]) -> AcousticModel:
    """The model in `file`, if it takes the inputs of `data` and gives its outputs.

    A recognizer names the letters of its CTC model, so that model can go on with other letters.
    """
    model = load_model(file)
    if model.objective is not objective:
        raise EspressoError(
            f"{file} was trained with {model.objective.title}.", f"Give --criterion {model.objective.name}."
        )
    model.spec.check(data.spec, f"{file} was trained on", data.inputs.path)
    if (model.tree, model.num_pdfs) == (data.tree, data.num_pdfs):
        return model
    if not isinstance(data, TranscribedFrames):
        raise EspressoError(
            f"the outputs of {file} are not the pdfs of {data.targets_path}.",
            "Give its recognizer as --tree-of to make_chain.py or train_gmm.py, as run.sh --init does.",
        )
    if not (units := file.with_name(UNITS)).exists():
        raise EspressoError(f"{file} has other letters than {data.targets_path}.", "Give its recognizer as --init.")
    return _with_units(model, [line for _, line in read_lines(units)], data.units)


def hold_fixed(network: Network, objective: type[Objective]) -> None:
    """Keep from training the parts that a little new speech would harm.

    Those are the batch norms' statistics, and a hybrid model's output layer: it would forget every pdf that the new
    speech lacks.
    """
    network.fc_out.requires_grad_(objective.targets == "transcripts")
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.register_forward_pre_hook(_leave_training_mode)  # fairseq enters it again before each update.


def _leave_training_mode(module: torch.nn.Module, inputs: object) -> None:
    module.eval()


def _with_units(model: AcousticModel, old: list[str], new: list[str]) -> AcousticModel:
    """Each unit that the model knows keeps its weights. A new one starts as the mean of the others."""
    trained, weights = model.network, model.network.state_dict()
    rows = [old.index(unit) if unit in old else len(old) for unit in new]
    for name in ("fc_out.weight", "fc_out.bias"):
        weights[name] = torch.cat([weights[name], weights[name].mean(0, keepdim=True)])[rows]
    network = build_network(trained.names[0], asdict(trained.config), replace(trained.ends, num_pdfs=len(new)))
    network.load_state_dict(weights)
    return replace(model, network=network)
