"""The decoding graph, HCLG, from a lang dir, an ARPA language model and a GMM's tree."""

import gzip
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.errors import EspressoError, some
from espresso_ext.files import digest_files, require, write_lines
from espresso_ext.jobs import Jobs
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.programs import SELF_LOOP_SCALE, TRANSITION_SCALE, model_info, quote, require_kaldi
from espresso_ext.output import Output, Result, finished, read_record


class Graph:
    """The output of `make_graph`. It keeps the GMM, whose transition model every decoder needs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fst = finished(path, "HCLG.fst", "the decoding graph", 2)
        self.model = path / "final.mdl"
        result = read_record(path)["result"]
        self.id: str = result["id"]
        self.tree_id: str = result["tree"]
        self.num_pdfs: int = result["num_pdfs"]


def make_graph(lang: Lang, lm: Path, gmm: Gmm, out_dir: Path, jobs: Jobs) -> Result:
    gmm.check_lang(lang)

    def build(out: Output) -> Result:
        require_kaldi()
        warnings = _copy_lm(lm, lang, out.work / ".lm.arpa")
        shutil.copyfile(gmm.model, out.work / "final.mdl")
        for name in ("words.txt", "phones.txt"):
            shutil.copyfile(lang.path / name, out.work / name)
        tree = subprocess.run(["tree-info", gmm.tree.absolute()], capture_output=True, text=True, check=True).stdout
        shape = dict(line.split() for line in tree.splitlines())
        context = f"--context-size={shape['context-width']} --central-position={shape['central-position']}"
        folder = quote(lang.path)
        script = f"""arpa2fst --disambig-symbol='#0' --read-symbol-table=words.txt .lm.arpa G.fst
fsttablecompose {folder}/L_disambig.fst G.fst | fstdeterminizestar --use-log=true | fstminimizeencoded |
  fstpushspecial >.LG.fst
fstcomposecontext {context} --read-disambig-syms={folder}/phones/disambig.int .ilabels .LG.fst |
  fstarcsort --sort_type=ilabel >.CLG.fst
make-h-transducer --disambig-syms-out=.disambig.int {TRANSITION_SCALE} .ilabels {quote(gmm.tree)} final.mdl >.H.fst
fsttablecompose .H.fst .CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols .disambig.int | fstrmepslocal |
  fstminimizeencoded | add-self-loops {SELF_LOOP_SCALE} --reorder=true final.mdl |
  fstconvert --fst_type=const >HCLG.fst"""
        jobs.shell(out, "make_graph", script)
        num_pdfs = model_info(gmm.model)["pdfs"]
        write_lines(out.work / "num_pdfs", [num_pdfs])
        identity = digest_files(*(out.work / name for name in ("HCLG.fst", "final.mdl", "words.txt")))
        summary = f"graph of {(out.work / 'HCLG.fst').stat().st_size / 1e6:.1f} MB"
        return {"summary": summary, "warnings": warnings, "id": identity, "tree": gmm.tree_id, "num_pdfs": num_pdfs}

    inputs = {"lang": lang.id, "lm": digest_files(require(lm, "the language model", 2)), "gmm": gmm.id}
    return Output(out_dir, "make_graph", {}, inputs).make(build)


def _copy_lm(lm: Path, lang: Lang, copy: Path) -> list[str]:
    """Write the LM as plain text, and return warnings about words that only it or only the lexicon has."""
    unigrams = set()

    def lines() -> Iterator[str]:
        section = ""
        with gzip.open(lm, "rt", encoding="utf-8-sig") if lm.suffix == ".gz" else lm.open(encoding="utf-8-sig") as file:
            for line in map(str.strip, file):
                if line.startswith("\\"):
                    section = line
                elif section == "\\1-grams:" and (entry := re.match(r"-?[\d.]\S*\s+(\S+)", line)):
                    unigrams.add(entry[1])
                yield line

    try:
        write_lines(copy, lines())
    except (UnicodeDecodeError, EOFError) as error:
        raise EspressoError(f"cannot read {lm}: {error}.", "Give a whole ARPA file in UTF-8, plain or .gz.") from None
    words, spoken = (
        {word for word in each if word.lower() not in ("<eps>", "#0", "<s>", "</s>", "<unk>")}
        for each in (unigrams, lang.words())
    )
    if not words & spoken:
        raise EspressoError(
            f"none of the {len(words)} words of {lm} is in the lexicon of {lang.path}.",
            "Give an ARPA language model whose words have the lexicon's letter case.",
        )
    only = {"the LM": words - spoken, "the lexicon": spoken - words}
    return [f"words only in {name} cannot be recognised: {some(sorted(each))}." for name, each in only.items() if each]
