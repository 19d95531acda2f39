"""Stage 7's first half: an acoustic model's scores for a store, as Kaldi matrices."""

import sys
import time
from pathlib import Path

from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.targets import open_inputs
from espresso_ext.device import choose_device
from espresso_ext.errors import EspressoError, some, warn
from espresso_ext.files import digest_files
from espresso_ext.kaldi.decode import Scorer, posterior_pipe
from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.sharding import split
from espresso_ext.store import ArrayStore


def _open(path: Path, frames: Path) -> tuple[Path, AcousticModel, ArrayStore]:
    """A model, which its folder may name, and inputs that fit it."""
    path = path / "final.pt" if path.is_dir() else path
    model, inputs = AcousticModel.load(path), open_inputs(frames)
    model.spec.check(inputs.spec, f"{path} was trained on", frames)
    return path, model, inputs


def dump_posteriors(path: Path, frames: Path, wspecifier: str, device: str, shard: int, num_shards: int) -> None:
    if not 0 <= shard < num_shards:
        raise EspressoError(f"there is no shard {shard}.", f"Give a --shard-id from 0 to {num_shards - 1}.")
    path, model, inputs = _open(path, frames)
    model.network.to(choose_device(device))
    lengths = inputs.lengths()
    mine = dict(enumerate(split(lengths, num_shards))).get(shard, [])
    scored = [utterance for utterance in mine if lengths[utterance]]
    if empty := [utterance for utterance in mine if not lengths[utterance]]:
        warn(f"{len(empty)} too short for one frame, and given no matrix: {some(empty)}.")

    started = time.monotonic()
    write_matrices(wspecifier, ((key, model.log_likelihoods(inputs.read(key))) for key in scored))
    print(f"wrote {len(scored)} matrices in {time.monotonic() - started:.1f} s", file=sys.stderr)


def network_scorer(dumper: Path, path: Path, frames: Path, device: str, nj: int) -> Scorer:
    """`dumper` is the script that calls `dump_posteriors`."""
    path, model, inputs = _open(path, frames)
    num_jobs = min(nj, len(inputs))
    identities = {"model": digest_files(path), "frames": inputs.id}
    command = posterior_pipe(dumper, path, frames, num_jobs, device)
    return Scorer(path, model.tree, identities, inputs.lengths(), num_jobs, command)
