"""Compiling a recognizer's graph again, for another n-gram LM. Only this part of recognition needs Kaldi's programs."""

import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS
from espresso_ext.kaldi.align import Gmm
from espresso_ext.kaldi.ctc import write_ctc_lang
from espresso_ext.kaldi.graph import make_graph
from espresso_ext.kaldi.hmms import TransitionModel
from espresso_ext.kaldi.lang import LEXICON, Lang, write_hybrid_lang
from espresso_ext.kaldi.programs import kaldi_on_path
from espresso_ext.lm.arpa import SENTENCE_MARKS, UNKNOWN, read_unigrams, rename_words
from espresso_ext.lm.letters import SPELLING, write_spelling
from espresso_ext.recognition.decoding.splicing import Hmms
from espresso_ext.recognition.new_words import Vocabulary
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.home import cache_dir
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result

_UNKNOWN_ODDS = 0.05
"""How often a CTC model that had no LM is expected to spell a word that the new LM lacks."""


class _PackedModel(Gmm):
    """A recognizer's tree and transition model. Its folder has neither of the files that tell a Gmm its scales."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        transition_scale, self_loop_scale = Hmms(folder, TransitionModel(self.model)).scales
        self.transition_scale = f"--transition-scale={transition_scale}"
        self.self_loop_scale = f"--self-loop-scale={self_loop_scale}"


def graph_for(recognizer: Path, lm: Path) -> Path:
    """A graph dir for the recognizer's model and this ARPA file. It is kept in the cache, and so is made only once."""
    if not lm.is_file():
        raise EspressoError(f"{lm} is not a file.", "Give an ARPA language model, plain or .gz.")
    sources = [lm, *(recognizer / name for name in (LEXICON, "final.mdl", "tree")), *recognizer.glob(SPELLING)]
    identity = digest(digest_files(*sources))
    folder, unigrams = cache_dir() / "graphs" / identity, read_unigrams(lm)

    def build_lang(out: Output) -> Result:
        vocabulary = Vocabulary(recognizer)
        words = [word for word in unigrams if word not in RESERVED_WORDS and word.lower() != UNKNOWN]
        # Of the words that get the same spelling, the likeliest stays.
        by_spelling = {
            spelt[0]: word
            for word in sorted(words, key=unigrams.__getitem__)
            if len(spelt := vocabulary.spelt(word)) == 1
        }
        said, guessed = vocabulary.pronounce(by_spelling)
        if not said:
            raise EspressoError(
                f"this recognizer can say none of the {len(words)} words of {lm}.", "Give an LM in its language."
            )
        names = {by_spelling[word]: word for word in said}
        rename_words(lm, names | {mark: mark for mark in SENTENCE_MARKS}, out.work / "lm.arpa")
        lexicon = vocabulary.lexicon | said  # With all the old words, the phones keep their numbers.
        if not vocabulary.is_ctc:
            write_hybrid_lang(out, lexicon, Jobs())
        else:
            write_ctc_lang(out, vocabulary.units, lexicon, Jobs())
            if vocabulary.spells_freely:
                write_spelling(out.work / SPELLING, vocabulary.lexicon, said, _UNKNOWN_ODDS)
            else:
                shutil.copyfile(recognizer / SPELLING, out.work / SPELLING)
        notes = {
            "have guessed pronunciations": guessed,
            "are left out, since they cannot be said, or are not one word of their own when normalised": [
                word for word in words if word not in names
            ],
        }
        warnings = [f"{len(each)} words of {lm} {note}: {some(each)}." for note, each in notes.items() if each]
        return {"summary": f"{len(said)} words", "warnings": warnings}

    with kaldi_on_path(), redirect_stdout(sys.stderr):  # The transcripts go to stdout.
        Output(folder / "lang", "respell_lm", {}, {"sources": identity}).make(build_lang)
        lang = Lang(folder / "lang")
        make_graph(
            lang, lang.path / "lm.arpa", _PackedModel(recognizer), folder / "graph", Jobs(), warn_of_unused=False
        )
    return folder / "graph"
