"""Decoding to lattices, with a GMM or with an acoustic model's posteriors."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from espresso_ext.data.tables import read_table
from espresso_ext.errors import EspressoError, some
from espresso_ext.files import write_lines
from espresso_ext.jobs import Jobs
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.mfcc import Mfcc
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.output import Output, Result


@dataclass(frozen=True)
class Search:
    acoustic_scale: float
    beam: float
    lattice_beam: float
    max_active: int

    def __str__(self) -> str:
        flags = (f"--{name.replace('_', '-')}={value}" for name, value in asdict(self).items())
        return " ".join([*flags, "--allow-partial=true"])


@dataclass(frozen=True)
class Scorer:
    """What gives the decoder its acoustic scores."""

    path: Path
    tree_id: str
    identities: dict[str, str]
    lengths: Mapping[str, int]
    num_jobs: int
    command: str
    """The pipe, up to the name of the decoding program."""
    model: Path | None = None


def gmm_scorer(gmm: Gmm, mfcc: Mfcc) -> Scorer:
    gmm.check_features(mfcc)
    identities, command = {"model": gmm.id, "frames": mfcc.id}, f"{mfcc.pipe()} | gmm-latgen-faster"
    return Scorer(gmm.path, gmm.tree_id, identities, mfcc.lengths, len(mfcc.parts), command, gmm.model)


def posterior_pipe(dumper: Path, model: Path, frames: Path, num_jobs: int, device: str) -> str:
    shard = f"--device {device} --num-shards {num_jobs} --shard-id $((JOB - 1))"
    return f"""{shlex.quote(sys.executable)} {quote(dumper)} {shard} {quote(model)} {quote(frames)} ark:- |
  copy-matrix ark:- ark:- | latgen-faster-mapped"""


def decode(graph: Graph, scorer: Scorer, out_dir: Path, search: Search, jobs: Jobs) -> Result:
    if scorer.tree_id != graph.tree_id:
        raise EspressoError(
            f"{scorer.path} was trained for another tree than that of {graph.path} ({graph.num_pdfs} pdfs).",
            "Make the graph and the alignments from the same GMM, and train on those alignments.",
        )

    def build(out: Output) -> Result:
        require_kaldi()
        for stale in out.work.glob("lat.*.gz"):
            stale.unlink()
        model = quote(scorer.model or graph.model)
        script = f"""{scorer.command} {search} {model} {quote(graph.fst)} ark:- ark:- ark,t:.words.$JOB |
  gzip -n >lat.$JOB.gz"""
        jobs.shell(out, "decode", script, scorer.num_jobs)
        # A decoder that fails on some utterances still exits 0.
        files = (out.work / f".words.{job}" for job in range(1, scorer.num_jobs + 1))
        decoded = {utterance for file in files for utterance in read_table(file, "utterance [words...]")}
        lost = [utterance for utterance in scorer.lengths if utterance not in decoded]
        shutil.copyfile(graph.path / "words.txt", out.work / "words.txt")
        write_lines(out.work / "num_jobs", [scorer.num_jobs])
        write_lines(out.work / "utterances", scorer.lengths)
        named = (key if scorer.lengths[key] else f"{key} (too short for one frame)" for key in lost)
        return {
            "summary": f"decoded {len(decoded)} of {len(scorer.lengths)} utterances",
            "no_lattice": lost,
            "warnings": [f"{len(lost)} without a lattice: {some(named)}."] if lost else [],
        }

    return Output(out_dir, "decode", asdict(search), scorer.identities | {"graph": graph.id}).make(build)
