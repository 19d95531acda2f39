"""Decoding to lattices, with a GMM or with an acoustic model's posteriors."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.ctm import copy_word_aligner
from espresso_ext.kaldi.graph import Graph
from espresso_ext.kaldi.lang import UNUSED_WORDS
from espresso_ext.kaldi.mfcc import FRAME_SHIFT, Mfcc
from espresso_ext.kaldi.programs import check_path, model_info, quote, require_kaldi
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest_files, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.values import flag

_MIN_ACTIVE = 200


@dataclass(frozen=True)
class DecoderOptions:
    acoustic_scale: float
    beam: float
    lattice_beam: float
    max_active: int

    def __str__(self) -> str:
        flags = (f"{flag(name)}={value}" for name, value in asdict(self).items())
        # Kaldi refuses a --max-active below its default --min-active.
        least = [f"--min-active={self.max_active}"] if self.max_active < _MIN_ACTIVE else []
        return " ".join([*flags, *least, "--allow-partial=true"])


@dataclass(frozen=True)
class Scorer:
    """The source of the decoder's acoustic scores: a GMM with its features, or a network with its inputs."""

    path: Path
    tree_id: str | None
    num_pdfs: int
    identities: Mapping[str, str]
    lengths: Mapping[str, int]
    num_jobs: int
    command: str
    """The shell command that writes one job's features for a GMM, or else its matrices of scores."""
    facts: dict[str, Any]
    """What later steps need to know about the lattices: their `frame_shift` and, for a network, its `objective`."""
    gmm: Path | None = None
    prior: Path | None = None
    lattice_scale: float = 1
    """Multiplies the acoustic scores in the lattices."""


def gmm_scorer(gmm: Gmm, mfcc: Mfcc) -> Scorer:
    require_kaldi()
    gmm.check_features(mfcc)
    identities, facts = {"model": gmm.id, "frames": mfcc.id}, {"frame_shift": FRAME_SHIFT}
    pdfs = model_info(gmm.model)["pdfs"]
    return Scorer(gmm.path, gmm.tree_id, pdfs, identities, mfcc.lengths, len(mfcc.parts), mfcc.pipe(), facts, gmm.model)


def latgen_pipe(
    search: DecoderOptions,
    lattice_scale: float,
    model: Path,
    fst: Path,
    best: str,
    program: str = "latgen-faster-mapped",
) -> str:
    """The shell pipe from scores to lattices. It also adds each best word sequence to the file `best` at once."""
    pipe = f"{program} {search} {quote(model)} {quote(fst)} ark:- ark:- ark,t,f:{best}"
    return pipe if lattice_scale == 1 else f"{pipe} | lattice-scale --acoustic-scale={lattice_scale} ark:- ark:-"


def decode(graph: Graph, scorer: Scorer, out_dir: Path, search: DecoderOptions, jobs: Jobs) -> Result:
    if scorer.num_pdfs != graph.num_pdfs or len({scorer.tree_id, graph.tree_id} - {None}) > 1:
        raise EspressoError(
            f"{scorer.path} ({scorer.num_pdfs} pdfs) was trained for another tree than that of {graph.path} "
            f"({graph.num_pdfs} pdfs).",
            "Make the graph and the targets from the same GMM or chain dir, and train on those targets. "
            "For CTC, make the graph from the training set's data dir.",
        )
    for path in (graph.fst, graph.model, out_dir):
        check_path(path)

    def build(out: Output) -> Result:
        require_kaldi()
        # A resumed run keeps the parts that it began with, whatever --nj is now.
        if not (out.work / "num_jobs").exists():
            for stale in out.work.glob("lat.*.gz"):
                stale.unlink()
            write_lines(out.work / "num_jobs", [scorer.num_jobs])
        num_jobs = int((out.work / "num_jobs").read_text())
        program = "gmm-latgen-faster" if scorer.gmm else "latgen-faster-mapped"
        latgen = latgen_pipe(search, scorer.lattice_scale, scorer.gmm or graph.model, graph.fst, ".words.$JOB", program)
        if not scorer.gmm:
            latgen = f"copy-matrix ark:- ark:- | {latgen}"
        script = f"""NUM_JOBS={num_jobs}
copy-transition-model {quote(graph.model)} .final.$JOB.mdl
{scorer.command} | {latgen} |
  gzip -n >lat.$JOB.gz"""
        files = [out.work / f".words.{job}" for job in range(1, num_jobs + 1)]

        def progress() -> float:
            return sum(file.read_bytes().count(b"\n") for file in files if file.exists()) / len(scorer.lengths)

        jobs.shell(out, "decode", script, num_jobs, resumes=True, progress=progress)
        # A decoder that fails on some utterances still exits 0.
        decoded = {utterance for file in files for utterance in read_table(file, "utterance [words...]")}
        lost = [utterance for utterance in scorer.lengths if utterance not in decoded]
        shutil.copyfile(out.work / ".final.1.mdl", out.work / "final.mdl")
        for file in (graph.path / "words.txt", *graph.path.glob(UNUSED_WORDS)):
            shutil.copyfile(file, out.work / file.name)
        copy_word_aligner(graph.path, out.work)
        if scorer.prior:
            shutil.copyfile(scorer.prior, out.work / "prior.vec")
        write_lines(out.work / "utterances", scorer.lengths)
        named = (key if scorer.lengths[key] else f"{key} (too short for one frame)" for key in lost)
        grammar = digest_files(graph.path / "G.fst") if (graph.path / "G.fst").exists() else None
        return {
            "summary": f"decoded {len(decoded)} of {len(scorer.lengths)} utterances",
            "no_lattice": lost,
            "warnings": [f"{len(lost)} without a lattice: {some(named)}."] if lost else [],
            "lattices": scorer.facts | {"search": asdict(search), "grammar": grammar},
        }

    settings = asdict(search) | {"precision": scorer.facts.get("precision"), "lists_unused_words": True}
    return Output(out_dir, "decode", settings, {**scorer.identities, "graph": graph.id}).make(build)
