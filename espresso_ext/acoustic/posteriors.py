"""Stage 7's first half: acoustic models' scores for a store, as Kaldi matrices."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.acoustic.ensemble import Ensemble, Named
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.targets import open_inputs
from espresso_ext.compute.device import choose_device
from espresso_ext.kaldi.decode import Scorer, posterior_pipe
from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.expressions import parse_dict
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.sharding import split
from espresso_ext.stores.base import Store


def open_ensemble(
    files: list[Path], frames: Path, overrides: str = "{}", with_cmvn: bool = True
) -> tuple[Ensemble, Store]:
    """Models, and inputs that fit them."""
    inputs = open_inputs(frames)
    changes = parse_dict(overrides, "--model-overrides")
    ensemble = Ensemble.load(files, inputs.spec, overrides=changes, with_cmvn=with_cmvn)
    ensemble.check_inputs(inputs.spec, frames)
    return ensemble, inputs


def differences(trained: AcousticModel, used: AcousticModel, flags: Mapping[str, Any]) -> Iterator[str]:
    """Where the flags of Espresso's dumper depart from a model's training."""
    own = vars(trained.chunking) | {
        "num_targets": trained.num_pdfs,
        "feat_in_channels": trained.network.ends.in_channels,
    }
    for name, value in own.items():
        if flags[name] != value and (flags[name] is not None or name == "chunk_width"):
            yield f"was trained with --{name.replace('_', '-')} {value}, but the command line has {flags[name]}"
    if (trained.cmvn is None) != (used.cmvn is None):
        yield f"was trained {'without' if trained.cmvn is None else 'with'} --global-cmvn-stats-path, unlike this run"
    if trained.objective.gives_posteriors != flags["apply_log_softmax"]:
        needs = "needs" if trained.objective.gives_posteriors else "needs no"
        yield f"was trained by {trained.objective.title}, which {needs} --apply-log-softmax"


def dump_posteriors(
    ensemble: Ensemble, inputs: Store, wspecifier: str, shard: int, num_shards: int, device: str, **options: Any
) -> str:
    """Returns a closing line. `options` are those of `Ensemble.scores`."""
    if not 0 <= shard < num_shards:
        raise EspressoError(f"there is no shard {shard}.", f"Give a --shard-id from 0 to {num_shards - 1}.")
    lengths = inputs.lengths()
    mine = dict(enumerate(split(lengths, num_shards))).get(shard, [])
    scored = [utterance for utterance in mine if lengths[utterance]]
    if empty := [utterance for utterance in mine if not lengths[utterance]]:
        warn(f"{len(empty)} too short for one frame, and given no matrix: {some(empty)}.")
    started = time.monotonic()
    utterances = ((key, inputs.read_checked(key, 0, lengths[key])) for key in scored)
    write_matrices(wspecifier, _finite(ensemble.scores(utterances, choose_device(device), **options)))
    seconds, frames = time.monotonic() - started, sum(lengths[key] for key in scored)
    rates = f"{len(scored) / seconds:.1f} utterances/s, {frames / seconds:.0f} frames/s"
    return f"wrote {len(scored)} matrices for {frames} frames in {seconds:.1f} s ({rates})"


def _finite(matrices: Iterator[Named]) -> Iterator[Named]:
    for key, matrix in matrices:
        if not np.isfinite(matrix).all():
            raise EspressoError(f"utterance {key}: its scores are NaN or infinite.", "Check its features, or use fp32.")
        yield key, matrix


def network_scorer(
    dumper: Path, files: list[Path], frames: Path, prior: Path | None, precision: str, device: str, nj: int
) -> Scorer:
    """`dumper` is the script that calls `dump_posteriors`."""
    ensemble, inputs = open_ensemble(files, frames)
    ensemble.with_prior(prior, 0)
    model, num_jobs, models = ensemble.models[0], min(nj, len(inputs)), digest_files(*files)
    identities = {"model": digest([models, digest_files(prior)]) if prior else models, "frames": inputs.id}
    options = ["--device", device, "--precision", precision] + (
        [f"--state-prior-file={prior.absolute()}"] if prior else []
    )
    command = posterior_pipe(dumper, files, frames, options)
    facts: dict[str, Any] = {"models": models, "precision": precision, "inputs": inputs.source}
    facts |= {"frame_shift": model.frame_shift, "objective": model.objective.name}
    return Scorer(
        files[0],
        model.tree,
        model.num_pdfs,
        identities,
        inputs.lengths(),
        num_jobs,
        command,
        facts,
        prior=prior,
        lattice_scale=model.objective.lattice_scale,
    )
