"""Finding the lexicon, the tree and the GMM that belong to a recognizer. Decoding needs none of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.lang import Lang
from espresso_ext.recognition.packing import find_recognizer
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.output import files_of_step
from espresso_ext.runtime.records import RECORD, Record, find_record, read_record, written_files

_PLACES = ("*", "data/*", "gmm*/*", "gmm*/*/graph", "chain*/*", "chain*/*/graph", "ctc/*", "ctc/*/graph")
"""Where the steps' folders lie, from the work dir or its exp/."""


@dataclass(frozen=True)
class Models:
    recognizer: Path
    lang: Lang
    network_tree: Gmm
    """The tree and transition model of the network's outputs. For a cross-entropy model, this is the GMM."""
    gmm: Gmm
    """A CTC model has no GMM, so this is its tree again."""

    @classmethod
    def find(cls, experiment: Path) -> "Models":
        """Follow the fingerprints in the steps' records, from the recognizer's graph back to what it was made of."""
        recognizer = find_recognizer(experiment)
        fst = written_files(read_record(recognizer))["HCLG.fst"]

        def nearest(what: str, steps: set[str], is_wanted: Callable[[Path, Record], bool]) -> tuple[Path, Record]:
            for folder, record in _steps_around(recognizer):
                if record["step"] in steps and is_wanted(folder, record):
                    return folder, record
            raise EspressoError(
                f"aligning needs the {what} that {recognizer} was made with, and it is not in the folders around it.",
                "Give the experiment in its work dir, with data/ and exp/. If stage 2 was redone, run the rest again.",
            )

        _, graph = nearest("graph", {"make_graph"}, lambda _, it: fst.same_content(written_files(it)["HCLG.fst"]))
        langs, trees = {"prepare_lang", "prepare_ctc_lang"}, {"train_gmm", "make_chain", "prepare_ctc_lang"}
        lang, _ = nearest("lang dir", langs, lambda path, _: Lang(path).id == graph["inputs"]["lang"])
        tree, record = nearest("tree", trees, partial(_is_model_of, graph))
        gmm = tree
        if record["step"] == "make_chain":
            gmm, _ = nearest("GMM", {"train_gmm"}, lambda path, _: Gmm(path).id == record["inputs"]["gmm"])
        return cls(recognizer, Lang(lang), Gmm(tree), Gmm(gmm))

    def id(self) -> str:
        folders = (self.recognizer, self.lang.path, self.network_tree.path, self.gmm.path)
        checksums = [[stamp.checksum for stamp in written_files(read_record(each)).values()] for each in folders]
        return digest(checksums, [file for each in folders for file in files_of_step(each)])


def _is_model_of(graph: Record, folder: Path, record: Record) -> bool:
    """A graph has a copy of its model, so a model of another size need not be read."""
    has_size = record["files"]["final.mdl"] == graph["files"]["final.mdl"]
    return has_size and Gmm(folder).id == graph["inputs"]["gmm"]


def _steps_around(folder: Path) -> Iterator[tuple[Path, Record]]:
    for parent in folder.resolve().parents[:-1]:
        for place in _PLACES:
            for file in sorted(parent.glob(f"{place}/{RECORD}")):
                if record := find_record(file.parent):
                    yield file.parent, record
