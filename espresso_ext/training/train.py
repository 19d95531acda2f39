"""Stage 6: check the data, and launch the jobs that train the network with fairseq."""

import os
import re
import sys
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.acoustic.cut_inputs import CutInputs, files_of
from espresso_ext.acoustic.inputs import read_codebooks
from espresso_ext.acoustic.targets import NO_PATH, Supervised, check_augmentation
from espresso_ext.data.manifests import read_cuts
from espresso_ext.kaldi.lang import UNITS
from espresso_ext.quantizers.sampling import sample_frames
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, digest_files, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.held_out import refuse_held_out
from espresso_ext.training.history import epochs_done, keep_log, read_log
from espresso_ext.training.settings import Extras, TrainingSettings

_CMVN_FRAMES = 50_000


def switch_to_fairseq() -> None:
    """If this Python lacks fairseq, run the script again with the one that was set up for it."""
    python = os.environ.pop("ESPRESSO_FAIRSEQ_PYTHON", "")
    if find_spec("fairseq") is None and os.access(python, os.X_OK):
        os.execv(python, [python, *sys.argv])


def train_am(
    train: Supervised,
    valid: Supervised,
    extras: Extras,
    out_dir: Path,
    settings: TrainingSettings,
    device: str,
    jobs: Jobs,
) -> Result:
    quantizer, codebooks, noise = extras.quantizer, extras.codebooks, extras.noise
    train.check_same_kind(valid)
    check_augmentation(train, settings.chunking, bool(noise))
    if quantizer and not SavedQuantizer(quantizer).codes.same_quantizer(train.inputs.spec.codes):
        raise EspressoError(f"{quantizer} did not make {train.inputs.path}.", "Give the quantizer of these tokens.")
    if codebooks:
        read_codebooks(codebooks, train.spec)
    for path in [each.inputs.path for each in (train, valid)]:
        if not os.path.lexists(path):
            raise EspressoError(f"training reads its inputs many times, and {path} is a stream.", "Give a file.")
    refuse_held_out(train.inputs, valid.inputs)
    splits, targets = {"train": train, "valid": valid}, settings.objective.targets

    def build(out: Output) -> Result:
        if find_spec("fairseq") is None:
            raise EspressoError(
                f"this step needs fairseq, which {sys.executable} lacks.",
                "Source path.sh, or run `espresso-ext setup`. `espresso-ext doctor` says what is missing.",
            )
        stores = {
            name: {"inputs": str(each.inputs.path.absolute()), targets: str(each.targets_path.absolute())}
            for name, each in splits.items()
        }
        of_train = {"teacher": None if train.teacher is None else train.teacher.path, "noise": noise}
        stores["train"] |= {name: str(path.absolute()) for name, path in of_train.items() if path}
        shared = {
            "quantizer": quantizer and str(quantizer.absolute()),
            "codebooks": codebooks and str(codebooks.absolute()),
            "frame_shift": settings.frame_shift,
            "codebook_size": train.unnamed_codebook_size,
        }
        write_json(out.work / "stores.json", stores | {name: value for name, value in shared.items() if value})
        if extras.init:
            _prepare_start(extras.init, train, settings, out.work)
        elif settings.cmvn:
            frames = sample_frames(train.inputs, _CMVN_FRAMES, 0)
            np.savez(out.work / "cmvn.npz", mean=frames.mean(0), std=np.maximum(frames.std(0), 1e-5))
        keep_log(out.log)
        (out.work / ".rendezvous").unlink(missing_ok=True)
        nodes = settings.num_nodes
        call = (out.work, train.inputs.path.absolute(), train.targets_path.absolute(), settings, extras, device)
        together = jobs if nodes == 1 else replace(jobs, cmd=f"{jobs.cmd} --max-jobs-run {nodes}")
        calls = [(*call, node) for node in range(nodes)]
        result = together.call(out, _fit, calls, progress=lambda: epochs_done(out.log) / settings.epochs)[0]
        warnings = [
            f"{len(each.left_out)} in {name} lack frames or {each.target_name}: {some(each.left_out)}."
            for name, each in splits.items()
            if each.left_out
        ]
        if isinstance(train.inputs, CutInputs) and train.inputs.has_codes and train.teacher is None:
            warnings.append(f"the inputs are the features of {train.inputs.path}, not its codebook_indexes.")
        if unfit := sorted(set(re.findall(rf"{NO_PATH} (\S+)", read_log(out.log)))):
            problem = f"{len(unfit)} in train or valid {train.unfit}"
            warnings.append(f"{problem}, and were left out of the loss: {some(unfit)}.")
        return result | {"warnings": warnings + train.warnings_on(valid)}

    inputs = {f"{name} inputs": each.inputs.id for name, each in splits.items()}
    inputs |= {f"{name} {targets}": each.targets_id for name, each in splits.items()}
    inputs |= {} if train.teacher is None else {"teacher": train.teacher.id}
    if quantizer:  # The tokens' id covers the quantizer that made them, so only its files are added.
        inputs["train inputs"] = Fingerprint(train.inputs.id, Fingerprint(SavedQuantizer(quantizer).fingerprint).files)
    if codebooks:
        inputs["codebooks"] = digest_files(codebooks)
    if noise:
        recordings = (file for cut in read_cuts(noise) for file in files_of(cut, audio=True))
        inputs["noise"] = Fingerprint(digest_files(noise), recordings=recordings)
    if extras.init:
        inputs["init"] = digest_files(extras.init, *extras.init.parent.glob(UNITS))
    if extras.adaptation:  # The inputs' ids cover the encoder's weights, so its name does not matter.
        recorded = settings.recorded() | asdict(extras.adaptation) | {"encoder": None}
        return Output(out_dir, "adapt_encoder", recorded, inputs).make(build)
    return Output(out_dir, "train_am", settings.recorded() | {"tied": bool(quantizer)}, inputs).make(build)


def _prepare_start(file: Path, train: Supervised, settings: TrainingSettings, folder: Path) -> None:
    """Refuse a model that does not fit before a job is queued, and keep the normalisation that it was trained with."""
    from espresso_ext.acoustic.starting import load_start

    if (cmvn := load_start(file, train, settings.objective).cmvn) is not None:
        np.savez(folder / "cmvn.npz", mean=cmvn[0], std=cmvn[1])


def _fit(*arguments: Any) -> Result:
    """fairseq is imported here, so that only the job pays for loading it."""
    from espresso_ext.training.fairseq_job import fit

    return fit(*arguments)
