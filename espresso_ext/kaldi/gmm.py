"""Viterbi training of monophone and triphone GMMs."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.kaldi.align import Gmm, Transcribed
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.programs import check_path, each_job, model_info, quote, require_kaldi
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result

FEATURE_DIM = 39


def train_gmm(
    corpus: Transcribed, start: Gmm | None, out_dir: Path, leaves: int, gaussians: int, iterations: int, jobs: Jobs
) -> Result:
    """Train monophones from a flat start, or triphones from the alignments of `start`."""
    check_path(out_dir)
    settings, inputs = {"gaussians": gaussians, "iterations": iterations}, corpus.identities()
    if start:
        start.check_lang(corpus.lang)
        start.check_features(corpus.mfcc)
        settings["leaves"], inputs["start"] = leaves, start.id

    def build(out: Output) -> Result:
        require_kaldi()
        warnings = corpus.write_transcripts(out.work)
        trainer = _Trainer(corpus, out, jobs)
        if start:
            trainer.start_triphones(start, leaves)
        else:
            trainer.start_monophones()
        trainer.iterate(gaussians, iterations, flat_start=start is None)
        shutil.copyfile(corpus.lang.path / "phones.txt", out.work / "phones.txt")
        info = model_info(out.work / "final.mdl", "gmm-info")
        summary = f"{'tri' if start else 'mono'}phone GMM with {info['pdfs']} pdfs and {info['gaussians']} Gaussians"
        return {"summary": summary, "warnings": warnings, "sample_rate": corpus.mfcc.sample_rate}

    return Output(out_dir, "train_gmm", settings, inputs).make(build)


def build_tree(lang: Lang, topo: str, leaves: int, num_jobs: int, biphones: bool = False) -> str:
    """The commands that turn the jobs' tree statistics into `tree` and a first `final.mdl`."""
    phones = f"{quote(lang.path)}/phones"
    context = "--context-width=2 --central-position=1" if biphones else ""
    pdf_classes = "--pdf-class-list=0" if biphones else ""
    return f"""sum-tree-stats .tree_stats {each_job(".tree_stats", num_jobs)}
cluster-phones {context} {pdf_classes} .tree_stats {phones}/sets.int .questions.int
cat {phones}/extra_questions.int >>.questions.int
compile-questions {context} {topo} .questions.int .questions
build-tree {context} --max-leaves={leaves} .tree_stats {phones}/roots.int .questions {topo} tree
gmm-init-model tree .tree_stats {topo} final.mdl"""


@dataclass(frozen=True)
class _Trainer:
    corpus: Transcribed
    out: Output
    jobs: Jobs

    def start_monophones(self) -> None:
        lang, features = quote(self.corpus.lang.path), self.corpus.mfcc.pipe()
        self._run_once(
            "init",
            f"""{features} | gmm-init-mono --shared-phones={lang}/phones/sets.int --train-feats=ark:- \\
  {lang}/topo {FEATURE_DIM} final.mdl tree""",
        )
        self._run_jobs(
            "align_equally",
            f"""{self.corpus.lang.compile_graphs("tree", "final.mdl")}
{features} | align-equal-compiled ark:.graphs.$JOB ark,s,cs:- ark:.ali.$JOB""",
        )

    def start_triphones(self, start: Gmm, leaves: int) -> None:
        lang, old = quote(self.corpus.lang.path), quote(start.model)
        silence = self.corpus.lang.read("phones/context_indep.csl")
        self._run_jobs(
            "tree_stats",
            f"""{self.corpus.lang.compile_graphs(quote(start.tree), old)}
{self.corpus.align(old)}
{self.corpus.mfcc.pipe()} | acc-tree-stats --ci-phones={silence} {old} ark:- ark:.ali.$JOB .tree_stats.$JOB""",
        )
        self._run_once("build_tree", build_tree(self.corpus.lang, f"{lang}/topo", leaves, len(self.corpus.mfcc.parts)))
        self._run_jobs(
            "convert",
            f"""convert-ali {old} final.mdl tree ark:.ali.$JOB ark:.converted.$JOB
mv .converted.$JOB .ali.$JOB
{self.corpus.lang.compile_graphs("tree", "final.mdl")}""",
        )

    def iterate(self, gaussians: int, iterations: int, flat_start: bool) -> None:
        """Re-estimate the model. Gaussians are added during the first three quarters of the iterations.

        After a flat start, the first iterations each realign the data. Later ones do so less often.
        """
        first = model_info(self.out.work / "final.mdl", "gmm-info")["gaussians"]
        for step in range(iterations):
            realign = step > 0 and (step < 8 or step % 2 == 0 if flat_start else step % 5 == 0)
            script = self.corpus.align("final.mdl") + "\n" if realign else ""
            script += f"{self.corpus.mfcc.pipe()} | gmm-acc-stats-ali final.mdl ark:- ark:.ali.$JOB .stats.$JOB"
            self._run_jobs(f"accumulate.{step}", script)
            target = first + int(max(gaussians - first, 0) * min(step / (0.75 * iterations), 1))
            self._run_once(
                f"update.{step}",
                f"""gmm-sum-accs - {each_job(".stats", len(self.corpus.mfcc.parts))} |
  gmm-est --mix-up={target} --power=0.25 --min-gaussian-occupancy={10 if step else 3} final.mdl - .next.mdl
mv .next.mdl final.mdl""",
            )

    def _run_jobs(self, name: str, script: str) -> None:
        self.jobs.shell(self.out, name, script, len(self.corpus.mfcc.parts))

    def _run_once(self, name: str, script: str) -> None:
        self.jobs.shell(self.out, name, script)
