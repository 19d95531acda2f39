"""The decoding graph, HCLG, from a lang dir, an ARPA language model and a GMM's tree."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.kaldi.align import Gmm, transition_model
from espresso_ext.kaldi.ctm import copy_word_aligner
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.programs import SELF_LOOP_SCALE, TRANSITION_SCALE, model_info, quote, require_kaldi
from espresso_ext.lm.arpa import arpa_lines
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest_files, require, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, finished, is_step, read_record


class Graph:
    """The output of `make_graph`, which keeps its transition model, or a graph dir of Kaldi's mkgraph.sh.

    Kaldi's lies in its model's folder. If it does not, `model` names that folder.
    """

    def __init__(self, path: Path, model: Path | None = None) -> None:
        self.path, self.fst = path, path / "HCLG.fst"
        self.id: str
        self.tree_id: str | None
        if is_step(path) or not self.fst.exists():
            finished(path, "HCLG.fst", "the decoding graph", 2)
            result, self.model = read_record(path)["result"], path / "final.mdl"
            self.id, self.tree_id, self.num_pdfs = result["id"], result["tree"], result["num_pdfs"]
            return
        folders = [model] if model else [path, path.resolve().parent]
        if not (
            found := model if model and model.is_file() else next(filter(None, map(transition_model, folders)), None)
        ):
            raise EspressoError(f"{path} has no final.mdl in or above it.", "Give the model as --transition-model.")
        require_kaldi()
        self.model, self.num_pdfs, tree = found, model_info(found)["pdfs"], found.with_name("tree")
        self.id, self.tree_id = (
            digest_files(self.fst, found, path / "words.txt"),
            digest_files(tree) if tree.exists() else None,
        )
        if (path / "num_pdfs").exists() and (stated := (path / "num_pdfs").read_text().strip()) != str(self.num_pdfs):
            raise EspressoError(
                f"{path} has {stated} pdfs, but {found} has {self.num_pdfs}.",
                "Give the graph's own --transition-model.",
            )


def make_graph(lang: Lang, lm: Path, gmm: Gmm, out_dir: Path, jobs: Jobs) -> Result:
    gmm.check_lang(lang)

    def build(out: Output) -> Result:
        require_kaldi()
        warnings = _copy_lm(lm, lang, out.work / ".lm.arpa")
        shutil.copyfile(gmm.model, out.work / "final.mdl")
        for name in ("words.txt", "phones.txt"):
            shutil.copyfile(lang.path / name, out.work / name)
        copy_word_aligner(lang.path, out.work)
        self_loops = "--self-loop-scale=1.0" if gmm.is_chain else SELF_LOOP_SCALE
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
  fstminimizeencoded | add-self-loops {self_loops} --reorder=true final.mdl |
  fstconvert --fst_type=const >HCLG.fst"""
        jobs.shell(out, "make_graph", script)
        num_pdfs = model_info(gmm.model)["pdfs"]
        write_lines(out.work / "num_pdfs", [num_pdfs])
        identity = digest_files(*(out.work / name for name in ("HCLG.fst", "final.mdl", "words.txt")))
        summary = f"graph of {(out.work / 'HCLG.fst').stat().st_size / 1e6:.1f} MB"
        return {"summary": summary, "warnings": warnings, "id": identity, "tree": gmm.tree_id, "num_pdfs": num_pdfs}

    inputs = {"lang": lang.id, "lm": digest_files(require(lm, "the language model", 2)), "gmm": gmm.id}
    return Output(out_dir, "make_graph", {"word_times": True}, inputs).make(build)


def _copy_lm(lm: Path, lang: Lang, copy: Path) -> list[str]:
    """Write the LM as plain text, and return warnings about words that only it or only the lexicon has."""
    unigrams = set()

    def lines() -> Iterator[str]:
        section = ""
        for line in arpa_lines(lm):
            if line.startswith("\\"):
                section = line
            elif section == "\\1-grams:" and (entry := re.match(r"-?[\d.]\S*\s+(\S+)", line)):
                unigrams.add(entry[1])
            yield line

    write_lines(copy, lines())
    words, spoken = (
        {word for word in each if word.lower() not in ("<eps>", "#0", "<s>", "</s>", "<unk>")}
        for each in (unigrams, lang.words())
    )
    if not words & spoken:
        raise EspressoError(
            f"none of the {len(words)} words of {lm} is in the lexicon of {lang.path}.",
            "Give an ARPA language model whose words have the lexicon's letter case.",
        )
    only = {"the LM but not the lexicon": words - spoken, "the lexicon but not the LM": spoken - words}
    return [
        f"{len(each)} words are in {name}, and cannot be recognised: {some(sorted(each))}."
        for name, each in only.items()
        if each
    ]
