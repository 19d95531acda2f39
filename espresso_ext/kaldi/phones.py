"""The phone of each pdf of a model, and so of each frame of an alignment."""

import re
import subprocess
from itertools import groupby, islice
from pathlib import Path

import kaldialign
import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.data.text import graphemes
from espresso_ext.kaldi.alignments import HeldAlignments, open_alignments
from espresso_ext.kaldi.lang import NOISE, SILENCE, unmarked
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.kaldi.programs import require_kaldi
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import Fingerprint, digest_files
from espresso_ext.runtime.provenance import InputFiles
from espresso_ext.stores.base import Store

_SPELT_UTTERANCES, _MISSPELT_SHARE = 50, 0.05


class Phones:
    """Phone labels every 10 ms, from our alignments, Kaldi's, or a text file of `utterance phone...` lines."""

    frame_shift = FRAME_SHIFT

    def __init__(self, path: Path, gmm: Path | None = None) -> None:
        self._labels: Store
        if path.is_file():
            rows = {key: value.split() for key, value in read_table(path, "utterance [phones...]").items()}
            named = sorted({phone for row in rows.values() for phone in row})
            numbers = {phone: number for number, phone in enumerate(named)}
            labels = ((key, np.array([numbers[phone] for phone in row], np.int32)) for key, row in rows.items())
            self._labels = HeldAlignments(path, labels, [path])
            self.id = self._labels.id
        else:
            self._labels = open_alignments(path)
            gmm = gmm or _find_gmm(path, self._labels.source["tree"])
            named = _phones_of_labels(gmm, self._labels)
            self.id = Fingerprint(self._labels.id, [gmm / name for name in ("phones.txt", "final.mdl", "tree")])
        names, self._phone_of = np.unique(named, return_inverse=True)
        self.path, self.names, self.lengths = path, names.tolist(), self._labels.lengths()

    def __getitem__(self, utterance: str) -> np.ndarray:
        """The phone of each frame, as an index into `names`."""
        return self._phone_of[self._labels.read(utterance)[:, 0]]

    def unit(self, data: DataDir | None) -> str:
        """What the labels are: "letter" if they spell the data dir's transcripts, and otherwise "phone"."""
        text = data.text() if data and (data.path / "text").exists() else {}
        aligned = wrong = 0
        for key in islice((key for key in text if self.lengths.get(key)), _SPELT_UTTERANCES):
            names = (self.names[number] for number, _ in groupby(self[key]))
            labels = [
                name for name, _ in groupby(each.lower() for each in names if each.upper() not in (SILENCE, NOISE))
            ]
            letters = [name for name, _ in groupby(each.lower() for word in text[key] for each in graphemes(word))]
            if labels and letters:  # Deletions do not count, since a word that the lexicon lacks is aligned as noise.
                edits = kaldialign.edit_distance(letters, labels)
                aligned, wrong = aligned + len(labels), wrong + edits["sub"] + edits["ins"]
        return "letter" if wrong < _MISSPELT_SHARE * aligned else "phone"


def phones_of_pdfs(folder: Path, model: Path) -> list[str]:
    """The unmarked phone of each pdf of a GMM or an LF-MMI model. Phones that share a pdf get the first one's name.

    `folder` has the model's phones.txt. The list is empty if Kaldi cannot read the two files.
    """
    command = ["show-transitions", str(folder.absolute() / "phones.txt"), str(model.absolute())]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace").stdout
    phones: dict[int, str] = {}
    for phone, pdfs in re.findall(r"phone = (\S+) hmm-state = \d+ (.*)", shown):
        for pdf in re.findall(r"pdf = (\d+)", pdfs):
            phones.setdefault(int(pdf), unmarked(phone))
    return [phones[pdf] for pdf in sorted(phones)]


def _find_gmm(alignments: Path, tree: str | None) -> Path:
    """The folder of the model that made the alignments.

    Kaldi's alignment dirs hold their model. Ours name it in their record. Failing that, it is looked for beside them:
    a recipe's alignments are in gmm/ali/<set>, and the model in another folder of gmm/.
    """
    if (alignments / "final.mdl").exists():
        return alignments
    trees = [Path(file) for file in InputFiles.recorded(alignments).files if file.endswith("/tree")]
    trees += (file for folder in alignments.absolute().parents[:2] for file in sorted(folder.glob("*/tree")))
    trees = [file for file in trees if not file.with_name("HCLG.fst").exists()]  # A graph dir has only a copy.
    if found := next((file for file in trees if file.is_file() and digest_files(file) == tree), None):
        return found.parent
    raise EspressoError(f"the GMM that made {alignments} was not found near it.", "Give its folder as --gmm.")


def _phones_of_labels(gmm: Path, alignments: Store) -> list[str]:
    """The phone of each pdf in the alignments. A GMM that did not make them is refused."""
    require_kaldi()
    phones = phones_of_pdfs(gmm, gmm / "final.mdl")
    tree = digest_files(gmm / "tree") if (gmm / "tree").is_file() else None
    if len(phones) != alignments.source["num_pdfs"] or len({tree, alignments.source["tree"]} - {None}) > 1:
        raise EspressoError(
            f"{gmm} lacks the final.mdl and phones.txt that made {alignments.path}.", "Give their folder as --gmm."
        )
    return phones
