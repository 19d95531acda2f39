"""Aligning a whole corpus in jobs, for align_text.py and segment_recordings.py."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from espresso_ext.alignment.aligner import Alignment, align
from espresso_ext.alignment.models import Model
from espresso_ext.alignment.posteriors import posteriors_of
from espresso_ext.alignment.spelling import Token, pronounce
from espresso_ext.data.audio import Audio
from espresso_ext.data.text import normalize
from espresso_ext.importing.importer import Corpus
from espresso_ext.importing.naming import Sound
from espresso_ext.lm.arpabet import english_dictionary, equivalents, respelt
from espresso_ext.lm.lexicon import Lexicon, phones_of, read_lexicon
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest_files, require, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output
from espresso_ext.runtime.sharding import split

GUESSES = "guessed_words.txt"
METHOD_VERSION = 4
"""It is among a step's settings, and is raised when the same inputs come to give another alignment."""


@dataclass(frozen=True)
class Aligning:
    """What to align with."""

    model: Model
    lexicon: Path | None
    """Pronunciations that add to the model's, or replace them."""

    def identities(self) -> dict[str, str]:
        """The inputs of a step that aligns, apart from its corpus."""
        own = {"lexicon": digest_files(require(self.lexicon, "the lexicon", 2))} if self.lexicon else {}
        return self.model.identities() | own

    def align(self, corpus: Corpus, sound: list[Sound], out: Output, jobs: Jobs) -> tuple[list[Alignment], list[str]]:
        """An alignment for each utterance, and warnings on the words that the lexicon lacks."""
        texts, lexicon = [each.entry.text or "" for each in sound], self.model.lexicon()
        own, letters = self._with_own(lexicon), self.model.units if self.model.is_ctc else []
        lacks_words = set(chain.from_iterable(map(normalize, texts))) - {word.lower() for word in own}
        dictionary = english_dictionary(lexicon) if lacks_words and not letters else {}
        tokens, guessed = pronounce(texts, own, corpus.spell.mode, dictionary, letters, corpus.options.language)
        warnings = []
        if guessed:
            write_lines(out.work / GUESSES, (" ".join([word, *guessed[word][0]]) for word in sorted(guessed)))
            warnings.append(
                f"guessed how to say {len(guessed)} words: see {GUESSES}. Give a corrected copy as --lexicon."
            )
        if unsaid := Counter(token.written.spelling for token in chain(*tokens) if not all(token.pieces)):
            names = some(word for word, _ in unsaid.most_common())
            warnings.append(
                f"{len(unsaid)} words have no pronunciation, and match any speech: {names}. "
                "Give --lexicon, or --language for numbers."
            )

        parts = [list(map(int, part)) for part in split({str(n): s.seconds for n, s in enumerate(sound)}, jobs.nj)]
        calls = [(self.model, [sound[n].audio for n in part], [tokens[n] for n in part]) for part in parts]
        return [each for answer in jobs.call(out, _align_all, calls) for each in answer], warnings

    def _with_own(self, lexicon: Lexicon) -> Lexicon:
        phones = set(self.model.units)
        own = read_lexicon(self.lexicon) if self.lexicon else {}
        in_either_case = {unit.swapcase(): unit for unit in phones if unit.swapcase() not in phones}
        own = respelt(own, in_either_case if self.model.is_ctc else equivalents(phones))
        if strange := phones_of(own) - phones:
            kind = "letters" if self.model.is_ctc else "phones"
            raise EspressoError(
                f"{self.lexicon} has {kind} that the model lacks: {some(sorted(strange))}.",
                f"Use these {kind}: {' '.join(sorted(phones))}.",
            )
        replaced = {word.lower() for word in own}
        return {word: variants for word, variants in lexicon.items() if word.lower() not in replaced} | own


def require_transcripts(corpus: Corpus, alternative: str) -> None:
    """Refuse a corpus that has no text to align. `alternative` ends the advice on what to do instead."""
    if corpus.has_text:
        return
    if corpus.options.no_text:
        raise EspressoError("aligning needs the transcripts, which --no-text ignores.", "Leave out --no-text.")
    if unreadable := [f"{entry.where}: {entry.problem.rstrip('.')}" for entry in corpus.entries if entry.problem]:
        raise EspressoError(f"{corpus.source} has no usable transcripts. {some(unreadable, 3)}.", "Correct that.")
    if empty := corpus.with_empty_text:
        raise EspressoError(f"the transcript is empty for {some(empty)}.", "Write in it what is said, and save it.")
    raise EspressoError(f"{corpus.source} has no transcripts.", f"Put story.txt beside story.wav, or {alternative}.")


def _align_all(model: Model, audio: list[Audio], tokens: list[list[Token]]) -> list[Alignment]:
    heard = zip(tokens, posteriors_of(model, audio), audio, strict=True)
    return [align(words, posteriors, model.units, each.start) for words, posteriors, each in heard]
