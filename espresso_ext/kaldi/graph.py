"""The decoding graph, HCLG, from a lang dir, an ARPA language model and a GMM's tree."""

import shutil
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.kaldi.align import Gmm, transition_model
from espresso_ext.kaldi.ctm import copy_word_aligner
from espresso_ext.kaldi.lang import LEXICON, UNITS, UNUSED_WORDS, Lang
from espresso_ext.kaldi.phones import phones_of_pdfs
from espresso_ext.kaldi.programs import check_path, model_info, quote, require_kaldi, tree_info
from espresso_ext.lm.arpa import UNKNOWN, read_unigrams, rename_words
from espresso_ext.lm.letters import SPELLING, spelling_entries
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, digest_files, require, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, files_of_step, finished, is_step, read_record

LMS = ("lm.arpa", "lm.arpa.gz")
SOURCES = ("tree", "phones.txt", LEXICON, UNITS, UNUSED_WORDS, SPELLING, "G.fst", *LMS)
"""What our graph dirs keep of the files that they were made from, so that a recognizer can take new words."""


class Graph:
    """A graph dir with its transition model: the output of `make_graph`, or of Kaldi's mkgraph.sh.

    Ours holds a copy of the model. For Kaldi's, the model is looked for in the graph dir and in its parent, unless
    `model` gives the file or its folder.
    """

    def __init__(self, path: Path, model: Path | None = None) -> None:
        self.path, self.fst = path, path / "HCLG.fst"
        self.id: str
        self.tree_id: str | None
        if is_step(path) or not self.fst.exists():
            finished(path, "HCLG.fst", "the decoding graph", 2)
            if (record := read_record(path))["step"] != "make_graph":
                raise EspressoError(
                    f"{path} holds the output of {record['step']}.", "Give the output of make_graph.py."
                )
            result, self.model = record["result"], path / "final.mdl"
            self.id = Fingerprint(result["id"], files_of_step(path))
            self.tree_id, self.num_pdfs = result["tree"], result["num_pdfs"]
            return
        folders = [model] if model else [path, path.resolve().parent]
        found = model if model and model.is_file() else next(filter(None, map(transition_model, folders)), None)
        if not found:
            raise EspressoError(f"{path} has no final.mdl in or above it.", "Give the model as --transition-model.")
        require_kaldi()
        self.model, self.num_pdfs, tree = found, model_info(found)["pdfs"], found.with_name("tree")
        others = [tree, path / "G.fst", *path.glob("*.int"), *path.glob("phones/*.int")]
        self.id = Fingerprint(digest_files(self.fst, found, path / "words.txt"), others)
        self.tree_id = digest_files(tree) if tree.exists() else None
        if (path / "num_pdfs").exists() and (stated := (path / "num_pdfs").read_text().strip()) != str(self.num_pdfs):
            raise EspressoError(
                f"{path} has {stated} pdfs, but {found} has {self.num_pdfs}.",
                "Give the graph's own --transition-model.",
            )


def make_graph(lang: Lang, lm: Path, gmm: Gmm, out_dir: Path, jobs: Jobs, warn_of_unused: bool = True) -> Result:
    """`lang` needs the phones that the GMM was trained with. Its words and disambiguation symbols may differ."""
    check_path(out_dir)
    gmm.check_lang(lang)

    def build(out: Output) -> Result:
        require_kaldi()
        only_in_lm, only_in_lexicon = _copy_lm(lm, lang, out.work / ".lm.arpa")
        write_lines(out.work / UNUSED_WORDS, only_in_lexicon)
        shutil.copyfile(gmm.model, out.work / "final.mdl")
        for file in (lang.path / "words.txt", lang.path / "phones.txt", *lang.path.glob(SPELLING)):
            shutil.copyfile(file, out.work / file.name)
        shutil.copyfile(gmm.tree, out.work / "tree")
        shutil.copyfile(lm, out.work / LMS[lm.suffix == ".gz"])
        entries = ((word, *phones) for word, variants in lang.lexicon().items() for phones in variants)
        write_lines(out.work / LEXICON, map(" ".join, entries))
        write_lines(out.work / UNITS, gmm.units or phones_of_pdfs(lang.path, gmm.model))
        copy_word_aligner(lang.path, out.work)
        shape = tree_info(gmm.tree)
        context = f"--context-size={shape['context-width']} --central-position={shape['central-position']}"
        folder = quote(lang.path)
        script = f"""arpa2fst --disambig-symbol='#0' --read-symbol-table=words.txt .lm.arpa G.fst
fsttablecompose {folder}/L_disambig.fst G.fst | fstdeterminizestar --use-log=true | fstminimizeencoded |
  fstpushspecial >.LG.fst
fstcomposecontext {context} --read-disambig-syms={folder}/phones/disambig.int .ilabels .LG.fst |
  fstarcsort --sort_type=ilabel >.CLG.fst
make-h-transducer --disambig-syms-out=.disambig.int {gmm.transition_scale} \\
  .ilabels {quote(gmm.tree)} final.mdl >.H.fst
fsttablecompose .H.fst .CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols .disambig.int | fstrmepslocal |
  fstminimizeencoded | add-self-loops {gmm.self_loop_scale} --reorder=true final.mdl |
  fstconvert --fst_type=const >HCLG.fst"""
        jobs.shell(out, "make_graph", script)
        num_pdfs = model_info(gmm.model)["pdfs"]
        write_lines(out.work / "num_pdfs", [num_pdfs])
        identity = digest_files(*(out.work / name for name in ("HCLG.fst", "final.mdl", "words.txt")))
        only = {"the LM but not the lexicon": only_in_lm}
        if warn_of_unused:
            only["the lexicon but not the LM"] = only_in_lexicon
        warnings = [
            f"{len(words)} words are in {where}, and cannot be recognised: {some(words)}."
            for where, words in only.items()
            if words
        ]
        summary = f"graph of {(out.work / 'HCLG.fst').stat().st_size / 1e6:.1f} MB"
        return {"summary": summary, "warnings": warnings, "id": identity, "tree": gmm.tree_id, "num_pdfs": num_pdfs}

    inputs = {"lang": lang.id, "lm": digest_files(require(lm, "the language model", 2)), "gmm": gmm.id}
    return Output(out_dir, "make_graph", {"keeps_sources": True}, inputs).make(build)


def _copy_lm(lm: Path, lang: Lang, copy: Path) -> tuple[list[str], list[str]]:
    """Write the n-grams of the lang dir's words as plain text. Returns the words of the LM alone, and the lexicon's."""
    in_lang, spelling = lang.words().keys() - {"<eps>", "#0"}, spelling_entries(lang.path, lm)
    in_lm, in_lexicon = (
        {word for word in words if word.lower() not in (*RESERVED_WORDS, UNKNOWN)}
        for words in (read_unigrams(lm), in_lang - {words[0] for _, words, _ in spelling if len(words) == 1})
    )
    if not in_lm & in_lexicon:
        raise EspressoError(
            f"none of the {len(in_lm)} words of {lm} is in the lexicon of {lang.path}.",
            "Give an ARPA language model whose words have the lexicon's letter case.",
        )
    rename_words(lm, {word: word for word in in_lang}, copy, spelling)
    return sorted(in_lm - in_lexicon), sorted(in_lexicon - in_lm)
