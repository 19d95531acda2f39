"""Rescoring lattices with a larger ARPA language model, or with a neural one."""

import shutil
import struct
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.kaldi.lang import read_words
from espresso_ext.kaldi.lattices import BESIDE_LATTICES, Lattices, subtracting_pipe
from espresso_ext.kaldi.nbest import NeuralRescoring, add_neural_costs, neural_progress
from espresso_ext.kaldi.programs import check_path, quote, require_kaldi
from espresso_ext.lm.arpa import UNKNOWN, read_unigrams, rename_words
from espresso_ext.lm.letters import SPELLING, spelling_entries
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, digest, digest_files, link_or_copy, require, visible_files
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.launcher import request_memory
from espresso_ext.runtime.output import Output, Result

_BYTES_PER_NGRAM = 200
"""The memory to ask for while arpa-to-const-arpa compiles an LM. It takes about 150 bytes for each n-gram."""
_MARKS = struct.Struct("<xixi")
"""The numbers of <s> and </s> in the header of a G.carpa."""


def rescore(
    lattices: Lattices,
    old: Path,
    lm: Path,
    out_dir: Path,
    jobs: Jobs,
    check_lm: Callable[[], None] = lambda: None,
    texts: str = "",
) -> Result:
    """`old` is the folder of the G.fst that the graph was made with. `lm` is an ARPA file, or a G.carpa.

    `check_lm` is called before an ARPA file is compiled, and may refuse it. `texts` is the fingerprint of the
    transcripts that it checks the LM against.
    """
    grammar, numbers = _checked_grammar(lattices, old, out_dir), read_words(old)
    if lm.suffix == ".carpa":
        _check_compiled(lm, numbers, old)

    def build(out: Output) -> Result:
        _prepare(lattices, grammar, out)
        warnings = []
        if lm.suffix == ".carpa":
            link_or_copy(lm, out.work / "G.carpa")
        else:
            check_lm()
            spelling = spelling_entries(old, lm)
            warnings = _check_words(lm, numbers.keys() - {words[0] for _, words, _ in spelling})
            kept = {word: number for word, number in numbers.items() if word not in ("<eps>", "#0")}
            needed = _BYTES_PER_NGRAM * rename_words(lm, kept, out.work / ".lm.arpa", spelling)
            marks = f"--bos-symbol={numbers['<s>']} --eos-symbol={numbers['</s>']} --unk-symbol={_unknown(numbers)}"
            _with_memory(jobs, needed).shell(out, "compile", f"arpa-to-const-arpa {marks} .lm.arpa G.carpa")
        script = f"gunzip -c {quote(lattices.path)}/lat.$JOB.gz | {_rescoring_pipe(out.work)} | gzip -n >lat.$JOB.gz"
        needed = (out.work / "G.carpa").stat().st_size + 3 * grammar.stat().st_size
        _with_memory(jobs, needed).shell(out, "rescore", script, lattices.num_jobs, resumes=True)
        facts = lattices.facts | {"grammar": digest_files(out.work / "G.carpa")}
        return {"summary": f"rescored with {lm.name}", "warnings": warnings, "lattices": facts}

    inputs = {"lattices": lattices.id, "old": _grammar_id(old), "lm": digest_files(lm), "texts": texts}
    return Output(out_dir, "rescore", {}, inputs | lattices.system).make(build)


def rescore_nbest(
    lattices: Lattices,
    old: Path,
    settings: NeuralRescoring,
    out_dir: Path,
    jobs: Jobs,
    device: str = "cpu",
    texts: str = "",
) -> Result:
    """Keep the best hypotheses of each lattice, and interpolate their LM scores with those of a neural LM.

    `texts` is the fingerprint of the transcripts that the examples were chosen from and checked against.
    """
    grammar = _checked_grammar(lattices, old, out_dir)
    identity = {"settings": digest(asdict(settings)), "old": _grammar_id(old)}
    if (folder := Path(settings.model)).is_dir():
        identity["lm"] = digest_files(*(folder / name for name in visible_files(folder)))

    def build(out: Output) -> Result:
        _prepare(lattices, grammar, out)
        settings.save(out.work)
        script = f"gunzip -c {quote(lattices.path)}/lat.$JOB.gz | {settings.nbest_pipe()} >.nbest.$JOB"
        jobs.shell(out, "nbest", script, lattices.num_jobs)
        lists = [out.work / f".nbest.{job}" for job in range(1, lattices.num_jobs + 1)]
        # On this machine, one job loads the model once and uses all the cores.
        shares = [lists] if jobs.is_local else [[file] for file in lists]
        counts = jobs.call(
            out, add_neural_costs, [(out.work, files, device) for files in shares], neural_progress(lists)
        )
        script = f"<.nbest.$JOB.scored {settings.merging_pipe(out.work)} | gzip -n >lat.$JOB.gz"
        _with_memory(jobs, 3 * grammar.stat().st_size).shell(out, "merge", script, lattices.num_jobs)
        return {
            "summary": f"rescored {sum(counts)} hypotheses with {settings.model}",
            "lattices": lattices.facts | {"grammar": digest(identity)},
        }

    recorded = asdict(settings) | {"examples": len(settings.examples), "ends_with_line_break": True}
    inputs = {"lattices": lattices.id, "texts": texts} | identity | lattices.system
    return Output(out_dir, "rescore", recorded, inputs).make(build)


def _grammar_id(old: Path) -> str:
    return Fingerprint(digest_files(old / "G.fst"), [old / "words.txt", old / SPELLING])


def _checked_grammar(lattices: Lattices, old: Path, out_dir: Path) -> Path:
    """The G.fst whose scores the lattices have."""
    check_path(lattices.path)
    check_path(out_dir)
    grammar = require(old / "G.fst", "the graph", 2)
    if {number: word for word, number in read_words(old).items()} != lattices.words:
        raise EspressoError(f"{old} and {lattices.path} number their words differently.", "Give the graph's own LM.")
    if lattices.facts.get("grammar") not in (None, digest_files(grammar)):
        raise EspressoError(f"{lattices.path} does not have the scores of {grammar}.", "Give the graph that made it.")
    return grammar


def _check_compiled(lm: Path, numbers: dict[str, str], graph: Path) -> None:
    """Refuse a G.carpa for another word list. It holds only the words' numbers, so it needs its words.txt beside it."""
    with require(lm, "the compiled LM", 7).open("rb") as file:
        header = file.read(64).partition(b"<LmInfo> ")[2]
    if len(header) < _MARKS.size:
        raise EspressoError(f"{lm} is not an LM that arpa-to-const-arpa compiled.", "Give the ARPA file.")
    if not (folder := next((at for at in (lm.resolve().parent, lm.parent) if (at / "words.txt").exists()), None)):
        raise EspressoError(
            f"{lm} has no words.txt beside it, so the words that its numbers stand for are unknown.",
            "Copy the words.txt that it was compiled with to its folder, or give the ARPA file.",
        )
    marks = int(numbers["<s>"]), int(numbers["</s>"])
    if _MARKS.unpack_from(header) != marks or not numbers.items() <= read_words(folder).items():
        raise EspressoError(
            f"{lm} was compiled for another word list than {graph / 'words.txt'}.",
            "Give the ARPA file, which is then compiled for this graph.",
        )


def _prepare(lattices: Lattices, grammar: Path, out: Output) -> None:
    require_kaldi()
    for name in BESIDE_LATTICES:
        if (lattices.path / name).exists():
            shutil.copyfile(lattices.path / name, out.work / name)
    shutil.copyfile(grammar, out.work / "G.fst")


def _rescoring_pipe(folder: Path) -> str:
    """The pipe that takes the scores of the folder's G.fst out of lattices, and puts those of its G.carpa in."""
    return f"{subtracting_pipe(folder, 1)} |\n  lattice-lmrescore-const-arpa ark:- {quote(folder)}/G.carpa ark:-"


def _unknown(numbers: dict[str, str]) -> str:
    return next((number for word, number in numbers.items() if word.lower() == UNKNOWN), "-1")


def _check_words(lm: Path, in_graph: set[str]) -> list[str]:
    """Warn about the graph's words that the LM lacks. An LM that lacks them all is refused."""
    words = {word for word in in_graph if word.lower() not in (*RESERVED_WORDS, UNKNOWN)}
    if not (lacking := sorted(words - read_unigrams(lm).keys())):
        return []
    if len(lacking) == len(words):
        raise EspressoError(f"{lm} has none of the graph's words.", "Give an ARPA file with the lexicon's letter case.")
    return [f"{lm} lacks {len(lacking)} of the graph's words, which score as unknown: {some(lacking)}."]


def _with_memory(jobs: Jobs, needed: int) -> Jobs:
    return replace(jobs, cmd=request_memory(jobs.cmd, needed))
