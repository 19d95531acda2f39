"""The best word sequences of a decode dir's lattices."""

from collections.abc import Sequence
from pathlib import Path

from espresso_ext.data.tables import read_table
from espresso_ext.files import digest_files, read_lines
from espresso_ext.jobs import Jobs
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.output import Output, finished, read_record

Weights = tuple[int, float]
"""The LM weight and the word insertion penalty."""


class Lattices:
    """The output of `decode`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.num_jobs = int(finished(path, "num_jobs", "the lattices", 7).read_text())
        self.utterances = [line for _, line in read_lines(path / "utterances")]
        self.words = {number: word for word, number in read_table(path / "words.txt", "word number").items()}
        self.system = {name: read_record(path)["inputs"][name] for name in ("model", "graph")}
        archives = (path / f"lat.{job}.gz" for job in range(1, self.num_jobs + 1))
        self.id = digest_files(*archives, path / "words.txt")

    def best_paths(self, out: Output, name: str, grid: Sequence[Weights], jobs: Jobs) -> list[dict[str, list[str]]]:
        """The hypotheses at each point of the grid."""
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
                utterance: [self.words[number] for number in numbers.split()]
                for job in range(1, self.num_jobs + 1)
                for utterance, numbers in read_table(out.work / f".best.{point}.{job}", "utterance [words...]").items()
            }
            for point in range(len(grid))
        ]
