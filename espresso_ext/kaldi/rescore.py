"""Rescoring lattices with a larger ARPA language model."""

import shutil
from pathlib import Path

from espresso_ext.kaldi.lang import read_words
from espresso_ext.kaldi.lattices import BESIDE_LATTICES, Lattices
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.lm.arpa import rename_words
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest_files, link_or_copy, require
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result


def rescore(lattices: Lattices, old: Path, lm: Path, out_dir: Path, jobs: Jobs) -> Result:
    """`old` is the folder of the G.fst that the graph was made with. `lm` is an ARPA file, or a G.carpa."""
    grammar, numbers = require(old / "G.fst", "the graph", 2), read_words(old)
    if {number: word for word, number in numbers.items()} != lattices.words:
        raise EspressoError(f"{old} and {lattices.path} number their words differently.", "Give the graph's own LM.")
    if lattices.facts.get("grammar") not in (None, digest_files(grammar)):
        raise EspressoError(f"{lattices.path} does not have the scores of {grammar}.", "Give the graph that made it.")

    def build(out: Output) -> Result:
        require_kaldi()
        for name in BESIDE_LATTICES:
            if (lattices.path / name).exists():
                shutil.copyfile(lattices.path / name, out.work / name)
        shutil.copyfile(grammar, out.work / "G.fst")
        warnings = []
        if lm.suffix == ".carpa":
            link_or_copy(lm, out.work / "G.carpa")
        else:
            warnings = _number_words(lm, numbers, out.work / ".lm.arpa")
            marks = f"--bos-symbol={numbers['<s>']} --eos-symbol={numbers['</s>']} --unk-symbol={_unknown(numbers)}"
            jobs.shell(out, "compile", f"arpa-to-const-arpa {marks} .lm.arpa G.carpa")
        script = f"gunzip -c {quote(lattices.path)}/lat.$JOB.gz | {rescoring_pipe(out.work)} | gzip -n >lat.$JOB.gz"
        jobs.shell(out, "rescore", script, lattices.num_jobs, resumes=True)
        facts = lattices.facts | {"grammar": digest_files(out.work / "G.carpa")}
        return {"summary": f"rescored with {lm.name}", "warnings": warnings, "lattices": facts}

    inputs = {"lattices": lattices.id, "old": digest_files(grammar), "lm": digest_files(lm)}
    return Output(out_dir, "rescore", {}, inputs | lattices.system).make(build)


def rescoring_pipe(folder: Path) -> str:
    """Takes the scores of the folder's G.fst out of lattices, and puts those of its G.carpa in."""
    return f"""lattice-lmrescore --lm-scale=-1 ark:- <(fstproject --project_type=output {quote(folder)}/G.fst) ark:- |
  lattice-lmrescore-const-arpa ark:- {quote(folder)}/G.carpa ark:-"""


def _unknown(numbers: dict[str, str]) -> str:
    return next((number for word, number in numbers.items() if word.lower() == "<unk>"), "-1")


def _number_words(lm: Path, numbers: dict[str, str], copy: Path) -> list[str]:
    """Write the LM with numbers for words, and without the n-grams of words that no lattice can hold."""
    seen = rename_words(lm, numbers, copy)
    if not (seen - {"<s>", "</s>", "<unk>"} and seen >= {"<s>", "</s>"}):
        raise EspressoError(
            f"{lm} lacks <s>, </s> or all of the graph's words.", "Give an ARPA file with the lexicon's letter case."
        )
    lacking = sorted(word for word in numbers if word not in seen and word.lower() not in ("<eps>", "#0", "<unk>"))
    return (
        [f"{lm} lacks {len(lacking)} of the graph's words, which score as unknown: {some(lacking)}."] if lacking else []
    )
