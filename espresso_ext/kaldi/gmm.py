"""Viterbi training of monophone and triphone GMMs."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.kaldi.align import Gmm, Transcribed
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.programs import check_path, each_job, model_info, quote, require_kaldi
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result

FEATURE_DIM = 39

Script = tuple[str, str, int]
"""A name for the logs, the commands, and the number of jobs that run them."""


@dataclass(frozen=True)
class Tree:
    """How a model gets its tree: by building one with at most so many `leaves`, or from a `given` model."""

    leaves: int
    given: Gmm | None = None

    def checked_inputs(self, lang: Lang) -> dict[str, str]:
        """What a step reads for the tree. A given one must have the lang dir's phones."""
        if not self.given:
            return {}
        self.given.check_lang(lang)
        return {"tree": self.given.id}

    def commands(self, lang: Lang, topo: str, num_jobs: int, biphones: bool = False) -> str:
        """The commands that turn the jobs' tree statistics into `tree` and a first `final.mdl`."""
        phones = f"{quote(lang.path)}/phones"
        context = "--context-width=2 --central-position=1" if biphones else ""
        pdf_classes = "--pdf-class-list=0" if biphones else ""
        building = f"""cluster-phones {context} {pdf_classes} .tree_stats {phones}/sets.int .questions.int
cat {phones}/extra_questions.int >>.questions.int
compile-questions {context} {topo} .questions.int .questions
build-tree {context} --max-leaves={self.leaves} .tree_stats {phones}/roots.int .questions {topo} tree"""
        return f"""sum-tree-stats .tree_stats {each_job(".tree_stats", num_jobs)}
{f"cat {quote(self.given.tree)} >tree" if self.given else building}
gmm-init-model tree .tree_stats {topo} final.mdl"""


def train_gmm(
    corpus: Transcribed, start: Gmm | None, out_dir: Path, tree: Tree, gaussians: int, iterations: int, jobs: Jobs
) -> Result:
    """Train monophones from a flat start, or triphones from the alignments of `start`."""
    check_path(out_dir)
    settings, inputs = {"gaussians": gaussians, "iterations": iterations}, corpus.identities()
    if start:
        start.check_lang(corpus.lang)
        start.check_features(corpus.mfcc)
        settings["leaves"], inputs["start"] = tree.leaves, start.id
        inputs |= tree.checked_inputs(corpus.lang)

    def build(out: Output) -> Result:
        require_kaldi()
        warnings = corpus.write_transcripts(out.work)
        for script in _start_triphones(corpus, start, tree) if start else _start_monophones(corpus):
            jobs.shell(out, *script)
        first = model_info(out.work / "final.mdl", "gmm-info")["gaussians"]
        for step in range(iterations):
            # After a flat start, the first iterations each realign the data. Later ones do so less often.
            realign = step > 0 and (step % 5 == 0 if start else step < 8 or step % 2 == 0)
            # Gaussians are added during the first three quarters of the iterations.
            target = first + int(max(gaussians - first, 0) * min(step / (0.75 * iterations), 1))
            for script in _iteration(corpus, step, realign, target):
                jobs.shell(out, *script)
        shutil.copyfile(corpus.lang.path / "phones.txt", out.work / "phones.txt")
        info = model_info(out.work / "final.mdl", "gmm-info")
        summary = f"{'tri' if start else 'mono'}phone GMM with {info['pdfs']} pdfs and {info['gaussians']} Gaussians"
        return {"summary": summary, "warnings": warnings, "sample_rate": corpus.mfcc.sample_rate}

    return Output(out_dir, "train_gmm", settings, inputs).make(build)


def _start_monophones(corpus: Transcribed) -> Iterator[Script]:
    lang, features = quote(corpus.lang.path), corpus.mfcc.pipe()
    init = f"""{features} | gmm-init-mono --shared-phones={lang}/phones/sets.int --train-feats=ark:- \\
  {lang}/topo {FEATURE_DIM} final.mdl tree"""
    yield "init", init, 1
    align = f"""{corpus.lang.compile_graphs("tree", "final.mdl")}
{features} | align-equal-compiled ark:.graphs.$JOB ark,s,cs:- ark:.ali.$JOB"""
    yield "align_equally", align, len(corpus.mfcc.parts)


def _start_triphones(corpus: Transcribed, start: Gmm, tree: Tree) -> Iterator[Script]:
    lang, old, num_jobs = corpus.lang, quote(start.model), len(corpus.mfcc.parts)
    silence = lang.read("phones/context_indep.csl")
    statistics = f"""{lang.compile_graphs(quote(start.tree), old)}
{corpus.align(old)}
{corpus.mfcc.pipe()} | acc-tree-stats --ci-phones={silence} {old} ark:- ark:.ali.$JOB .tree_stats.$JOB"""
    yield "tree_stats", statistics, num_jobs
    yield "build_tree", tree.commands(lang, f"{quote(lang.path)}/topo", num_jobs), 1
    convert = f"""convert-ali {old} final.mdl tree ark:.ali.$JOB ark:.converted.$JOB
mv .converted.$JOB .ali.$JOB
{lang.compile_graphs("tree", "final.mdl")}"""
    yield "convert", convert, num_jobs


def _iteration(corpus: Transcribed, step: int, realign: bool, gaussians: int) -> Iterator[Script]:
    """Re-estimate the model, and split its Gaussians until it has this many."""
    accumulate = corpus.align("final.mdl") + "\n" if realign else ""
    accumulate += f"{corpus.mfcc.pipe()} | gmm-acc-stats-ali final.mdl ark:- ark:.ali.$JOB .stats.$JOB"
    yield f"accumulate.{step}", accumulate, len(corpus.mfcc.parts)
    update = f"""gmm-sum-accs - {each_job(".stats", len(corpus.mfcc.parts))} |
  gmm-est --mix-up={gaussians} --power=0.25 --min-gaussian-occupancy={10 if step else 3} final.mdl - .next.mdl
mv .next.mdl final.mdl"""
    yield f"update.{step}", update, 1
