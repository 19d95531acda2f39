"""The best word sequences of a decode dir's lattices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.ctm import WORD_ALIGNERS, Word, ctm_pipe, parse_ctm
from espresso_ext.kaldi.lang import UNUSED_WORDS, read_words
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.lm.letters import join_pieces
from espresso_ext.runtime.files import Fingerprint, digest_files, read_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, files_of_step, finished, read_record

BESIDE_LATTICES = ("num_jobs", "utterances", "words.txt", UNUSED_WORDS, "final.mdl", "prior.vec", *WORD_ALIGNERS)

Weights = tuple[int, float]
"""The LM weight and the word insertion penalty."""


def subtracting_pipe(folder: Path, share: float) -> str:
    """The pipe that takes this share of the scores of the folder's G.fst out of lattices."""
    # This projects G on its output labels. fstproject's own flag for that was renamed in OpenFst 1.8.
    return f"lattice-lmrescore --lm-scale={-share} ark:- <(fstinvert {quote(folder)}/G.fst | fstproject) ark:-"


class Lattices:
    """The output of `decode` or `rescore`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.num_jobs = int(finished(path, "num_jobs", "the lattices", 7).read_text())
        self.utterances = [line for _, line in read_lines(path / "utterances")]
        self.words = {number: word for word, number in read_words(path).items()}
        record = read_record(path)
        # `system` identifies what made the lattices, apart from their inputs. `facts` are the `Scorer`'s.
        self.system = {name: value for name, value in record["inputs"].items() if name in ("model", "graph")}
        self.facts: dict[str, Any] = record["result"].get("lattices", {"frame_shift": 0.01})
        self.system |= {"grammar": self.facts["grammar"]} if record["step"] == "rescore" else {}
        archives = (path / f"lat.{job}.gz" for job in range(1, self.num_jobs + 1))
        self.id = Fingerprint(digest_files(*archives, path / "words.txt"), files_of_step(path))

    def vocabulary(self) -> set[str]:
        """The words that the graph can recognise. words.txt also has those that only the lexicon knows."""
        unused = (word for file in self.path.glob(UNUSED_WORDS) for _, word in read_lines(file))
        return set(self.words.values()).difference(unused)

    def best_paths(self, out: Output, name: str, grid: Sequence[Weights], jobs: Jobs) -> list[dict[str, list[str]]]:
        """The hypotheses for each pair of weights in `grid`."""
        require_kaldi()
        script = [f"gunzip -c {quote(self.path)}/lat.$JOB.gz >.lattices.$JOB"]
        for point, (lm_weight, penalty) in enumerate(grid):
            script.append(
                f"lattice-add-penalty --word-ins-penalty={penalty} ark:.lattices.$JOB ark:- | "
                f"lattice-best-path --acoustic-scale={1 / lm_weight} ark:- ark,t:.best.{point}.$JOB"
            )
        jobs.shell(out, name, "\n".join(script), self.num_jobs)
        return [
            {
                utterance: join_pieces([self.words[number] for number in numbers.split()])
                for job in range(1, self.num_jobs + 1)
                for utterance, numbers in read_table(out.work / f".best.{point}.{job}", "utterance [words...]").items()
            }
            for point in range(len(grid))
        ]

    def timed_words(self, out: Output, name: str, weights: Weights, jobs: Jobs) -> dict[str, list[Word]]:
        pipe = ctm_pipe(self.path, self.path / "final.mdl", *weights, self.facts["frame_shift"])
        jobs.shell(out, name, f"gunzip -c {quote(self.path)}/lat.$JOB.gz | {pipe} >.ctm.$JOB", self.num_jobs)
        lines = (line for job in range(1, self.num_jobs + 1) for _, line in read_lines(out.work / f".ctm.{job}"))
        return parse_ctm(lines, self.words)
