"""A lexicon and an LM for a corpus in any language, from its transcripts, a word list and the user's files."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espresso_ext.data.datadir import RESERVED_WORDS, DataDir
from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.data.text import RULES_VERSION, graphemes
from espresso_ext.lm.arpa import SENTENCE_MARKS, UNKNOWN, is_arpa, rename_words, trigrams
from espresso_ext.lm.english import english_lexicon
from espresso_ext.lm.espeak import Espeak
from espresso_ext.lm.g2p import guess_pronunciations
from espresso_ext.lm.letters import alphabet, letters_of
from espresso_ext.lm.lexicon import Lexicon, phones_of, read_lexicon, write_lexicon
from espresso_ext.lm.mixture import Mixture, describe, write_lm
from espresso_ext.lm.reading import Reader, read_sentences
from espresso_ext.lm.word_lists import most_words
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import digest, digest_files, require, visible_files, write_lines
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.values import ESPEAK, Normalization

MISSING_WORDS, GUESSED_WORDS = "missing_words.txt", "guessed_words.txt"
_RULES_VERSION = 4
"""Of the rules by which the files are read and the LM is trained. A dictionary of older rules is made again."""
_HIGH_OOV_RATE, _UNUSABLE_OOV_RATE = 5, 50
_MOST_TRANSCRIPTS = 1_000_000
"""The LM is trained in memory, so it takes a sample of the transcripts of over about 1,000 hours of speech."""
_SETS = ("train", "dev", "test")
_CMUDICT = "the CMU dictionary"

Transcripts = dict[str, dict[str, list[str]]]
"""Of train, dev, test and any further test sets."""


@dataclass(frozen=True)
class DictionaryOptions:
    """steps/make_dictionary.py says what each means."""

    language: str | None = None
    lexicon: Path | None = None
    espeak: bool = False
    guess_pronunciations: bool = True
    ctc: bool = False
    lm: Path | None = None
    lm_text: Path | None = None
    mix: tuple[Path, ...] = ()
    max_words: int | None = None
    max_ngrams: int | None = None
    normalize: Normalization = True
    order: int = 3
    min_count: int = 1

    def mixed_files(self) -> list[Path]:
        files = []
        for path in self.mix:
            inside = [path / name for name in sorted(visible_files(path))] if path.is_dir() else [path]
            if not inside or not path.exists():
                problem = f"{path} {'has no files' if path.exists() else 'does not exist'}."
                raise EspressoError(problem, "Give --mix a text, an ARPA file, or a folder of them.")
            files += inside
        return list(dict.fromkeys(files))

    @property
    def lexicon_name(self) -> str | None:
        """Where the pronunciations come from, or None if each word is spelt by its letters."""
        if self.ctc:
            return None
        if self.espeak:
            return ESPEAK
        return str(self.lexicon) if self.lexicon else _CMUDICT if self.language == "en" else None


def make_dictionary(
    train: DataDir,
    dev: DataDir,
    test: DataDir,
    options: DictionaryOptions,
    out_dir: Path,
    decodes: bool = True,
    held_out: Sequence[DataDir] = (),
) -> Result:
    """Write lexicon.txt and lm.arpa. If the dictionary `decodes`, a high rate of unknown words gets a warning.

    The LM learns nothing from the transcripts of dev, of test or of the further test sets in `held_out`.
    The set of phones does not depend on the LM's sources, so one acoustic model serves every LM.
    """
    sets = {"train": train, "dev": dev, "test": test} | {f"held_out_{n}": data for n, data in enumerate(held_out, 1)}
    texts = {name: data.text() for name, data in sets.items()}
    settings: dict[str, Any] = vars(options) | {"rules": _RULES_VERSION, "text_rules": RULES_VERSION}
    settings["listed_words"] = options.language and most_words(options.language)
    settings["espeak"] = options.espeak and Espeak(options.language).version
    inputs = {name: data.text_id() for name, data in sets.items()}
    inputs |= {name: digest_files(file) for name in ("lexicon", "lm", "lm_text") if (file := settings.pop(name))}
    if settings.pop("mix"):
        inputs["mix"] = digest([digest_files(file) for file in options.mixed_files()])
    output = Output(out_dir, "make_dictionary", settings, inputs, editable=True)
    result = output.make(lambda out: _Dictionary(texts, options, out).write())
    if decodes and (rate := result["oov_rate"]["dev"]) >= _HIGH_OOV_RATE:
        fate = "are not in the LM, and must be spelt" if options.ctc else "cannot be recognised"
        warn(f"{rate:.0f}% of dev's words {fate}: see {out_dir / MISSING_WORDS}.\n{result['oov_remedy']}")
    return result


def train_lm(text: Path, lexicon: Path, out_dir: Path, order: int, min_count: int = 1) -> Result:
    """Write only lm.arpa, for one text as it stands and the words of a finished lexicon."""
    vocabulary = set(read_lexicon(lexicon)) - {UNKNOWN}
    sentences = list(read_sentences(require(text, "the LM's text", 1)))
    unknown = Counter(word for words in sentences for word in words if word not in vocabulary)
    total = sum(map(len, sentences))
    if unknown.total() >= total / 2:
        raise EspressoError(
            f"{unknown.total()} of the {total} words of {text} are not in {lexicon}: {some(unknown)}.",
            "Give one sentence a line, with no punctuation, in the lexicon's letter case.",
        )

    def build(out: Output) -> Result:
        write_lm(out.work / "lm.arpa", sentences, vocabulary, order, min_count)
        return {
            "summary": f"{order}-gram LM of {len(vocabulary)} words, from {len(sentences)} sentences",
            "warnings": [f"words outside the lexicon are left out of the LM: {some(unknown)}."] if unknown else [],
        }

    inputs = {"text": digest(sentences, [text]), "vocabulary": digest(sorted(vocabulary), [lexicon])}
    settings = {"order": order, "min_count": min_count, "rules": _RULES_VERSION}
    return Output(out_dir, "train_lm", settings, inputs, editable=True).make(build)


class _Dictionary:
    """One run of the step: choose the LM's words, find their pronunciations, and then write the LM."""

    def __init__(self, texts: Transcripts, options: DictionaryOptions, out: Output) -> None:
        self.options, self.out = options, out
        self.counts = {name: Counter(w for words in texts[name].values() for w in words) for name in _SETS}
        self.train, self.dev = list(texts["train"].values()), list(texts["dev"].values())
        self.held_out = HeldOutText(text for name, text in texts.items() if name != "train")
        self.reader = Reader(options.normalize, self.counts["train"], options.language)
        if options.language or options.lexicon or options.lm or options.lm_text or options.mix:
            self.reader.check_transcripts()
        self.own_lexicon = Lexicon()
        if options.lexicon:
            self.own_lexicon, self.compose = self.reader.lexicon(options.lexicon)
        self.listed = self.reader.word_list(options.language) if options.language else {}

    def write(self) -> Result:
        options, work = self.options, self.out.work
        mixture = None if options.lm else self._mixture()
        lm_words = self._likeliest_words(mixture) if mixture else self._copy_lm(work / "lm.arpa")
        lexicon = self._lexicon(lm_words)
        if not (vocabulary := lm_words & lexicon.keys()):
            raise EspressoError(
                f"none of the words of {options.lm or 'the LM'} has a pronunciation.",
                "Give a lexicon and an LM in the script and letter case of the transcripts.",
            )
        write_lexicon(work / "lexicon.txt", lexicon)
        report = {}
        if mixture:
            report = mixture.write(work / "lm.arpa", vocabulary, options.order, options.max_ngrams, options.min_count)
            if unsaid := lm_words - vocabulary - self.counts["train"].keys() - self.listed.keys():
                self.reader.warnings.append(
                    f"left {len(unsaid)} words of your text out of the LM, because they have no pronunciation: "
                    f"{some(sorted(unsaid))}. To keep one, give it a line in --lexicon."
                )
        _write_missing(work / MISSING_WORDS, sum(self.counts.values(), Counter()), vocabulary)

        rates = {name: _oov_rate(each, vocabulary) for name, each in self.counts.items()}
        units = "phones" if options.lexicon_name else "graphemes"
        summary = f"{len(vocabulary)} words of {len(phones_of(lexicon))} {units}; "
        summary += "OOV rate " + ", ".join(f"{rate:.1f}% in {name}" for name, rate in rates.items())
        summary += f"; {describe(report)}" if report else ""
        if not options.lexicon_name and (unspelt := [word for word in self.listed if word not in lexicon]):
            summary += f"\n  left out of the list, since train lacks one of their letters: {some(unspelt)}"
        remedy = self._oov_remedy(lm_words, lexicon)
        return {"summary": summary, "oov_rate": rates, "oov_remedy": remedy, "warnings": self.reader.warnings} | report

    def _copy_lm(self, copy: Path) -> set[str]:
        """Copy the user's finished LM in the transcripts' spelling, and return its words."""
        assert self.options.lm
        spellings = self._checked_spellings(self.options.lm)
        rename_words(self.options.lm, spellings | {mark: mark for mark in SENTENCE_MARKS}, copy)
        return set(spellings.values())

    def _checked_spellings(self, lm: Path) -> dict[str, str]:
        self.held_out.check_lm(lm, trigrams(lm), self.train)
        return self.reader.lm_spellings(lm)

    def _mixture(self) -> Mixture:
        options, train = self.options, self.train
        if len(train) > _MOST_TRANSCRIPTS:
            train = random.Random(0).sample(train, _MOST_TRANSCRIPTS)
        more = self.reader.sentences(options.lm_text) if options.lm_text else ()
        mixture = Mixture(train, self.dev, self.held_out, more)
        for file in options.mixed_files():
            if is_arpa(file):
                mixture.add_arpa(file, self._checked_spellings(file))
            else:
                mixture.add_text(str(file), self.reader.sentences(file))
        if self.listed:
            mixture.add_word_list(f"the word list of {options.language}", self.listed)
        return mixture

    def _likeliest_words(self, mixture: Mixture) -> set[str]:
        """The LM's words. Those that no text of the LM has, but only the training speech or the lexicon, come last."""
        ranked = [*mixture.ranked_words(), *self.counts["train"]]
        if self.held_out.gave_words(only_listed := self.own_lexicon.keys() - ranked):
            self.reader.warnings.append(
                f"left {len(only_listed)} words of {self.options.lexicon} out of the LM, because they come from the "
                f"transcripts of dev or test: {some(sorted(only_listed))}."
            )
        else:
            ranked += self.own_lexicon
        if self.own_lexicon and not self.options.guess_pronunciations:
            said = self.own_lexicon | self.compose(ranked)
            ranked = [word for word in ranked if word in said]
        special = {*RESERVED_WORDS, UNKNOWN}
        return set([word for word in dict.fromkeys(ranked) if word not in special][: self.options.max_words])

    def _lexicon(self, lm_words: set[str]) -> Lexicon:
        """Dev has to be aligned. A word list covers it, and without one its own words get pronunciations."""
        train, name = self.counts["train"], self.options.lexicon_name
        wanted = lm_words.union(train, self.listed or self.counts["dev"]) - {UNKNOWN}
        if self.options.ctc:  # Its letters include marks such as the apostrophe, which graphemes leave out.
            known = set(alphabet(train))
            wanted = {word for word in wanted if known.issuperset(letters_of(word))}
        if name is None:
            return _graphemic_lexicon(train, wanted)
        if name == _CMUDICT:
            lexicon, unknown = english_lexicon(wanted)
            guessed = {word: lexicon.pop(word) for word in unknown}
            self._refuse_other_language(lexicon, name)
        elif self.options.espeak:
            said = Espeak(self.options.language).lexicon(wanted)
            self._refuse_other_language(said, name)
            # A phone that is not in train gets no model, so its words are guessed from train's.
            phones = phones_of(of_train := {word: said[word] for word in train if word in said})
            lexicon = {word: kept for word, each in said.items() if (kept := list(filter(phones.issuperset, each)))}
            guessed = (
                guess_pronunciations(of_train, wanted - lexicon.keys()) if self.options.guess_pronunciations else {}
            )
        else:
            lexicon = self.own_lexicon | self.compose(wanted)
            self._refuse_other_language(lexicon, name)
            guessed = guess_pronunciations(lexicon, wanted) if self.options.guess_pronunciations else {}
        if self.options.guess_pronunciations:
            self._list_guesses(guessed, name)
            lexicon = lexicon | guessed
        if _oov_rate(train, lexicon.keys() | {UNKNOWN}):
            advice = "Numbers, tags and words with new letters are not guessed."
            if not self.options.guess_pronunciations:
                advice = "With --guess-pronunciations true, make_dictionary.py guesses them."
            self.reader.warnings.append(f"{_lacking(train, lexicon, name)} They are in {MISSING_WORDS}. {advice}")
        return lexicon

    def _refuse_other_language(self, lexicon: Lexicon, name: str) -> None:
        """Refuse a lexicon that lacks half of train's words."""
        train, listing = self.counts["train"], self.out.log / MISSING_WORDS
        if (rate := _oov_rate(train, lexicon.keys() | {UNKNOWN})) < _UNUSABLE_OOV_RATE:
            return
        remedy = "Add them to the lexicon, or give no lexicon to spell each word by its letters."
        if name == _CMUDICT:
            remedy = "Give the corpus's own --language, or a --lexicon."
        elif _oov_rate(Counter(map(str.lower, train.elements())), set(map(str.lower, lexicon))) < rate / 2:
            remedy = "Their letter case differs. Give --normalize true here, and when you import the transcripts."
        _write_missing(listing, train, lexicon)
        raise EspressoError(f"{_lacking(train, lexicon, name)} They are listed in {listing}.", remedy)

    def _list_guesses(self, guessed: Lexicon, name: str) -> None:
        """Write the guesses as lines of a lexicon, with train's commonest words first, and warn of them."""
        train = self.counts["train"]
        words = sorted(guessed, key=lambda word: (-train[word], word))
        write_lines(self.out.work / GUESSED_WORDS, (" ".join([w, *phones]) for w in words for phones in guessed[w]))
        if words:
            share = 100 * sum(train[word] for word in words) / max(train.total(), 1)
            self.reader.warnings.append(
                f"guessed the pronunciations of {len(words)} words that {name} lacks ({share:.3g}% of the training "
                f"transcripts' words): {some(words)}. They are listed in {GUESSED_WORDS}. "
                f"To correct one, edit it in {self.options.lexicon or 'lexicon.txt'}."
            )

    def _oov_remedy(self, lm_words: set[str], lexicon: Lexicon) -> str:
        """Say what most of dev's unknown words lack: a pronunciation, or a place in the LM."""
        options, dev = self.options, self.counts["dev"]
        unsaid = lm_words - lexicon.keys() if self.listed else dev.keys() - lexicon.keys()
        if sum(dev[word] for word in unsaid) / max(dev.total(), 1) > _oov_rate(dev, lm_words & lexicon.keys()) / 200:
            if options.lexicon_name:
                return f"{options.lexicon_name} lacks them. Add their pronunciations."
            other_way = "" if options.ctc else ", or give --lexicon"
            return f"They have letters that the training transcripts lack. Train on more speech{other_way}."
        if options.lm:
            return f"{options.lm} lacks them. Give an LM with more words."
        if len(lm_words) == options.max_words:
            return "The LM has as many words as --max-words allows. Raise it."
        if not options.language:
            return "Give --language, such as --language ru, to add that language's commonest words, or --mix more text."
        if not self.listed:
            return f"There is no word list for {options.language}. Give a text in that language as --mix."
        return f"The word list of {options.language} lacks them. More text helps: give --mix."


def _graphemic_lexicon(train_words: Collection[str], words: set[str]) -> Lexicon:
    """Each word is spelt by its letters. A letter that is not in train gets no model, so its words are left out."""
    letters = {letter for word in train_words if word != UNKNOWN for letter in graphemes(word)}
    return {word: [spelling] for word in words if letters.issuperset(spelling := graphemes(word))}


def _oov_rate(counts: Counter[str], vocabulary: Collection[str]) -> float:
    """The percentage of running words that are out of the vocabulary."""
    return 100 * sum(count for word, count in counts.items() if word not in vocabulary) / max(counts.total(), 1)


def _lacking(train: Counter[str], lexicon: Lexicon, name: str) -> str:
    words = [word for word, _ in train.most_common() if word not in lexicon and word != UNKNOWN]
    rate = _oov_rate(train, lexicon.keys() | {UNKNOWN})
    return f"{name} lacks {rate:.3g}% of the training transcripts' words: {some(words)}."


def _write_missing(file: Path, counts: Counter[str], vocabulary: Collection[str]) -> None:
    write_lines(file, (f"{word} {count}" for word, count in counts.most_common() if word not in vocabulary))
