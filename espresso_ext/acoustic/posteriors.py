"""The first half of stage 7: a model's acoustic scores for a store, as Kaldi matrices."""

import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.acoustic.ensemble import Ensemble, Named
from espresso_ext.acoustic.inputs import open_inputs, with_spec_of_model
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.compute.device import choose_device
from espresso_ext.kaldi.decode import Scorer
from espresso_ext.kaldi.matrices import Wspecifier
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.expressions import parse_dict
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.sharding import split
from espresso_ext.runtime.values import flag
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import describe


def open_ensemble(
    files: list[Path],
    frames: str | Path,
    overrides: str = "{}",
    with_cmvn: bool = True,
    frame_shift: float | None = None,
) -> tuple[Ensemble, Store]:
    """Load the models and open their inputs, and check that the two fit."""
    changes = parse_dict(overrides, "--model-overrides")
    inputs = describe(open_inputs(frames), frame_shift)
    ensemble = Ensemble.load(files, inputs.spec, overrides=changes, with_cmvn=with_cmvn)
    inputs = with_spec_of_model(inputs, ensemble.models[0].spec, files[0])
    ensemble.check_inputs(inputs.spec, frames)
    return ensemble, inputs


def differences(trained: AcousticModel, used: AcousticModel, flags: Mapping[str, Any]) -> Iterator[str]:
    """A message for each flag of Espresso's dumper that differs from how the model was trained."""
    sizes = {"num_targets": trained.num_pdfs, "feat_in_channels": trained.network.ends.in_channels}
    for name, value in (vars(trained.chunking) | sizes).items():
        if flags[name] != value and (flags[name] is not None or name == "chunk_width"):
            yield f"was trained with {flag(name)} {value}, but the command line has {flags[name]}"
    if (trained.cmvn is None) != (used.cmvn is None):
        yield f"was trained {'without' if trained.cmvn is None else 'with'} --global-cmvn-stats-path, unlike this run"
    if trained.objective.gives_posteriors != flags["apply_log_softmax"]:
        needs = "needs" if trained.objective.gives_posteriors else "needs no"
        yield f"was trained by {trained.objective.title}, which {needs} --apply-log-softmax"


def dump_posteriors(
    ensemble: Ensemble, inputs: Store, output: Wspecifier, shard: int, num_shards: int, device: str, **options: Any
) -> str:
    """Write one shard's matrices, and return a summary line. `options` go to `Ensemble.scores`."""
    if not 0 <= shard < num_shards:
        raise EspressoError(f"there is no shard {shard}.", f"Give a --shard-id from 0 to {num_shards - 1}.")
    lengths = inputs.lengths()
    in_shard = dict(enumerate(split(lengths, num_shards))).get(shard, [])
    scored = [utterance for utterance in in_shard if lengths[utterance]]
    if empty := [utterance for utterance in in_shard if not lengths[utterance]]:
        warn(f"{len(empty)} too short for one frame, and given no matrix: {some(empty)}.")
    started = time.monotonic()
    utterances = ((key, inputs.read_checked(key, 0, lengths[key])) for key in scored)
    output.write(_finite(ensemble.scores(utterances, choose_device(device), **options)), inputs.id)
    seconds, frames = time.monotonic() - started, sum(lengths[key] for key in scored)
    rates = f"{len(scored) / seconds:.1f} utterances/s, {frames / seconds:.0f} frames/s"
    return f"wrote {len(scored)} matrices for {frames} frames in {seconds:.1f} s ({rates})"


def _finite(matrices: Iterator[Named]) -> Iterator[Named]:
    for key, matrix in matrices:
        if not np.isfinite(matrix).all():
            raise EspressoError(f"utterance {key}: its scores are NaN or infinite.", "Check its features, or use fp32.")
        yield key, matrix


def network_scorer(
    dumper: Path,
    files: list[Path],
    frames: str,
    prior: Path | None,
    precision: str,
    device: str,
    nj: int,
    frame_shift: float | None = None,
) -> Scorer:
    """What decode.py needs of a network. Each of its jobs runs the script `dumper` on one shard of `frames`."""
    if frames.partition(":")[2].strip() == "-":
        raise EspressoError("the decoding jobs cannot share the standard input.", "Give the inputs as a file.")
    ensemble, inputs = open_ensemble(files, frames, frame_shift=frame_shift)
    ensemble.with_prior(prior, 0)  # A prior that does not fit is refused here, before any job starts.
    model, models_id = ensemble.models[0], digest_files(*files)
    arguments = [sys.executable, str(dumper.absolute()), f"--device={device}", f"--precision={precision}"]
    arguments += [f"--state-prior-file={prior}"] if prior else []
    arguments += [f"--frame-shift={frame_shift}"] if frame_shift else []
    operands = shlex.join([":".join(map(str, files)), frames, "ark:-"])
    dump = f"{shlex.join(arguments)} --num-shards $NUM_JOBS --shard-id $((JOB - 1)) -- {operands}"
    return Scorer(
        path=files[0],
        tree_id=model.tree,
        num_pdfs=model.num_pdfs,
        identities={"model": digest([models_id, digest_files(prior)]) if prior else models_id, "frames": inputs.id},
        lengths=inputs.lengths(),
        num_jobs=min(nj, len(inputs)),
        # Relative paths, such as those inside an scp file, start from the current folder.
        command=f"(cd {shlex.quote(str(Path.cwd()))} && exec {dump})",
        facts={
            "models": models_id,
            "precision": precision,
            "inputs": inputs.source,
            "frame_shift": model.frame_shift,
            "objective": model.objective.name,
        },
        prior=prior,
        lattice_scale=model.objective.lattice_scale,
    )
