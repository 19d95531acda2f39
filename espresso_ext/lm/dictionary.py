"""A lexicon and an LM for a corpus in any language, from its transcripts and any files that the user gives."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS, DataDir
from espresso_ext.data.text import Normalizer, graphemes
from espresso_ext.lm.arpa import SENTENCE_MARKS, is_arpa, read_unigrams, rename_words
from espresso_ext.lm.g2p import character_pronunciations, guess_pronunciations
from espresso_ext.lm.lexicon import Lexicon, read_lexicon, write_lexicon
from espresso_ext.lm.mixture import Mixture, describe
from espresso_ext.lm.ngram import UNKNOWN, read_sentences, write_lm
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files, visible_files, write_lines
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.values import Normalization

MISSING_WORDS, GUESSED_WORDS = "missing_words.txt", "guessed_words.txt"
_RULES_VERSION = 2
"""Of the rules by which the user's own files are read. A dictionary that was read by older rules is made again."""
_HIGH_OOV_RATE, _UNUSABLE_OOV_RATE = 10, 50
_GUESSING_ADVICE = "With --guess-pronunciations true, make_dictionary.py guesses them."


@dataclass(frozen=True)
class Mixing:
    """What is interpolated with the transcripts' LM, and the limits on the result's size."""

    paths: tuple[Path, ...] = ()
    """Texts, ARPA files and folders of them."""
    max_words: int | None = None
    max_ngrams: int | None = None

    def files(self) -> list[Path]:
        files = []
        for path in self.paths:
            inside = [path / name for name in sorted(visible_files(path))] if path.is_dir() else [path]
            if not inside or not path.exists():
                problem = f"{path} {'has no files' if path.exists() else 'does not exist'}."
                raise EspressoError(problem, "Give --mix a text, an ARPA file, or a folder of them.")
            files += inside
        return list(dict.fromkeys(files))


def make_dictionary(
    train: DataDir,
    dev: DataDir,
    test: DataDir,
    own: dict[str, Path],
    normalization: Normalization,
    order: int,
    min_count: int,
    out_dir: Path,
    guess: bool = False,
    mixing: Mixing | None = None,
) -> Result:
    """Write lexicon.txt and lm.arpa. `own` holds the user's `lexicon`, `lm` and `lm_text`, where they are given.

    With `guess`, the words of train, dev and the LM that the user's lexicon lacks get guessed pronunciations.
    `mixing` takes the place of `lm` and `lm_text`.
    No text of dev or test reaches the LM. The set of phones does not depend on `lm` or `lm_text`, so one acoustic
    model serves every LM.
    """
    texts = {"train": train.text(), "dev": dev.text(), "test": test.text()}
    mixed_files = mixing.files() if mixing else []

    def build(out: Output) -> Result:
        counts = {name: Counter(word for words in text.values() for word in words) for name, text in texts.items()}
        reader = _Reader(normalization, counts["train"])
        if own or mixed_files:
            reader.check_transcripts(counts["train"])
        sentences = list(texts["train"].values())
        if "lm_text" in own:
            sentences += reader.sentences(own["lm_text"])
        lexicon = reader.lexicon(own["lexicon"]) if "lexicon" in own else Lexicon()
        if "lm" in own:
            spellings = reader.lm_spellings(own["lm"])
            rename_words(own["lm"], spellings | {mark: mark for mark in SENTENCE_MARKS}, out.work / "lm.arpa")
            lm_words = set(spellings.values())
        elif mixing:
            with_ids = reader.with_ids(texts["dev"]) + reader.with_ids(texts["test"])
            mixture = Mixture(sentences, texts["dev"].values(), [*texts["test"].values(), *with_ids])
            for file in mixed_files:
                if is_arpa(file):
                    mixture.add_arpa(file, reader.lm_spellings(file))
                else:
                    mixture.add_text(str(file), reader.sentences(file))
            lm_words = _likeliest_words(mixture, lexicon, guess, mixing.max_words)
        else:
            lm_words = {word for words in sentences for word in words} - RESERVED_WORDS - {UNKNOWN}
        wanted = lm_words.union(counts["train"], counts["dev"])  # Dev's words are there so that dev can be aligned.
        if "lexicon" in own:
            if "lm" not in own and not mixing:
                lm_words |= lexicon.keys() - {UNKNOWN}
            if guess and _oov_rate(counts["train"], lexicon.keys() | {UNKNOWN}) < _UNUSABLE_OOV_RATE:
                guessed = guess_pronunciations(lexicon, wanted)
                reader.warnings += _list_guesses(guessed, counts["train"], own["lexicon"], out)
                lexicon |= guessed
            reader.warnings += _check_coverage(counts["train"], lexicon, own["lexicon"], guess, out)
        else:
            lexicon = _graphemic_lexicon(counts["train"], wanted)
        vocabulary = lm_words & lexicon.keys()
        if not vocabulary:
            raise EspressoError(
                f"none of the words of {own.get('lm', train.path / 'text')} has a pronunciation.",
                "Give a lexicon and an LM in the script and letter case of the transcripts.",
            )
        if "lm" not in own and (unsaid := lm_words - vocabulary - counts["train"].keys()):
            reader.warnings.append(
                f"left {len(unsaid)} words of your text out of the LM, because they have no pronunciation: "
                f"{some(sorted(unsaid))}. To keep one, give it a line in --lexicon."
            )
        write_lexicon(out.work / "lexicon.txt", lexicon)
        report = {}
        if mixing:
            report = mixture.write(out.work / "lm.arpa", vocabulary, order, mixing.max_ngrams)
        elif "lm" not in own:
            write_lm(out.work / "lm.arpa", sentences, vocabulary, order, min_count)
        _write_missing(out.work / MISSING_WORDS, sum(counts.values(), Counter()), vocabulary)

        rates = {name: _oov_rate(each, vocabulary) for name, each in counts.items()}
        if rates["dev"] > _HIGH_OOV_RATE:
            is_full = bool(mixing and len(lm_words) == mixing.max_words)
            reader.warnings.append(_explain_oov(counts["dev"], lexicon, vocabulary, own, is_full))
        phones = {phone for variants in lexicon.values() for each in variants for phone in each}
        summary = f"{len(vocabulary)} words of {len(phones)} {'phones' if 'lexicon' in own else 'graphemes'}; OOV rate "
        summary += ", ".join(f"{rate:.1f}% in {name}" for name, rate in rates.items())
        summary += f"; {describe(report)}" if report else ""
        return {"summary": summary, "oov_rate": rates, "warnings": reader.warnings} | report

    inputs = {name: digest(text) for name, text in texts.items()} | {name: digest_files(f) for name, f in own.items()}
    settings: dict[str, object] = {"normalize": normalization, "order": order, "min_count": min_count}
    settings |= {"rules": _RULES_VERSION} if own else {}
    settings |= {"guess": True} if guess and "lexicon" in own else {}
    if mixing:
        inputs["mix"] = digest([digest_files(file) for file in mixed_files])
        settings |= {"max_words": mixing.max_words, "max_ngrams": mixing.max_ngrams}
    return Output(out_dir, "make_dictionary", settings, inputs, editable=True).make(build)


class _Reader:
    """Reads the user's files, spells their words as the transcripts do, and collects warnings on what is lost."""

    def __init__(self, normalization: Normalization, train_words: Collection[str]) -> None:
        self.warnings: list[str] = []
        self._mode = normalization
        # Transcripts that were imported as they stood can have Chinese words of several characters. These stay whole.
        by_character, whole = Normalizer(), Normalizer(by_character=False)
        self._by_character = all(len(by_character(word)) <= len(whole(word)) for word in train_words)

    def _normalizer(self) -> Normalizer:
        return Normalizer(self._mode, self._by_character)

    def check_transcripts(self, train: Counter[str]) -> None:
        spell = self._normalizer()
        if _oov_rate(train, {word for word in train if spell(word) == [word]}) > _HIGH_OOV_RATE:
            self.warnings.append(
                "the transcripts are not normalised as your files now are, so their words will not match. "
                "Give --normalize false, or import the corpus with the same --normalize."
            )

    def sentences(self, text: Path) -> Iterator[list[str]]:
        spell = self._normalizer()
        yield from read_sentences(text, spell)
        self.warnings += [f"{text}: {message}" for message in (spell.summary(), *spell.warnings()) if message]

    def with_ids(self, text: dict[str, list[str]]) -> list[list[str]]:
        """The sentences that a data dir's `text` gives if it is pasted into an LM's text with its utterance ids."""
        spell = self._normalizer()
        return [spell(key) + words for key, words in text.items()]

    def lexicon(self, file: Path) -> Lexicon:
        """Words that get the same spelling pool their pronunciations."""
        spell, lexicon, compounds, left_out = self._normalizer(), Lexicon(), [], []
        whole_words = Normalizer(self._mode, by_character=False)
        for word, variants in read_lexicon(file).items():
            if len(pieces := spell(word)) == 1:
                lexicon[pieces[0]] = list(dict.fromkeys(lexicon.get(pieces[0], []) + variants))
            elif len(whole_words(word)) == 1:
                compounds += [(pieces, phones) for phones in variants]
            else:
                left_out.append(word)
        self._note_left_out(file, left_out, spell)
        if derived := character_pronunciations(lexicon, compounds):
            self.warnings.append(
                f"{file}: each character is a word, so the phones of its longer words were divided among "
                f"{len(derived)} characters: {some(derived)}. To keep whole words, import with --normalize false."
            )
        return lexicon | derived

    def lm_spellings(self, lm: Path) -> dict[str, str]:
        """The new spelling of each word that stays. Of words that get the same spelling, the likeliest stays."""
        spell, unigrams = self._normalizer(), read_unigrams(lm)
        words = [word for word in unigrams if word not in RESERVED_WORDS and word.lower() != UNKNOWN]
        by_spelling = {
            pieces[0]: word
            for word in sorted(words, key=lambda word: (unigrams[word], word))
            if len(pieces := spell(word)) == 1 and pieces[0] not in RESERVED_WORDS
        }
        spellings = {word: spelling for spelling, word in by_spelling.items()}
        self._note_left_out(lm, [word for word in words if word not in spellings], spell)
        return spellings

    def _note_left_out(self, file: Path, words: list[str], spell: Normalizer) -> None:
        self.warnings += [f"{file}: {message}" for message in spell.warnings()]
        if words:
            reason = "normalising splits, drops or merges them" if self._mode else "they hold white space"
            self.warnings.append(f"{file}: left out {len(words)} words, because {reason}: {some(words)}.")


def _likeliest_words(mixture: Mixture, lexicon: Lexicon, guess: bool, limit: int | None) -> set[str]:
    """The words of a mixed LM. Those that only the lexicon has come last."""
    ranked = [word for word in mixture.ranked_words() if word in lexicon or guess or not lexicon]
    return set([word for word in dict.fromkeys([*ranked, *lexicon]) if word not in {*RESERVED_WORDS, UNKNOWN}][:limit])


def _graphemic_lexicon(train_words: Collection[str], words: set[str]) -> Lexicon:
    """Each word is spelt by its letters. A letter that is not in train gets no model, so its words are left out."""
    letters = {letter for word in train_words if word != UNKNOWN for letter in graphemes(word)}
    return {word: [spelling] for word in words - {UNKNOWN} if letters.issuperset(spelling := graphemes(word))}


def _oov_rate(counts: Counter[str], vocabulary: Collection[str]) -> float:
    """The percentage of running words that are out of the vocabulary."""
    return 100 * sum(count for word, count in counts.items() if word not in vocabulary) / max(counts.total(), 1)


def _write_missing(file: Path, counts: Counter[str], vocabulary: Collection[str]) -> None:
    write_lines(file, (f"{word} {count}" for word, count in counts.most_common() if word not in vocabulary))


def _list_guesses(guessed: Lexicon, train: Counter[str], file: Path, out: Output) -> list[str]:
    """Write the guesses as lines of a lexicon, with train's commonest words first, and return a warning on them."""
    words = sorted(guessed, key=lambda word: (-train[word], word))
    write_lines(out.work / GUESSED_WORDS, (" ".join([word, *phones]) for word in words for phones in guessed[word]))
    if not words:
        return []
    share = 100 * sum(train[word] for word in words) / max(train.total(), 1)
    return [
        f"guessed the pronunciations of {len(words)} words that {file} lacks ({share:.3g}% of the training "
        f"transcripts' words): {some(words)}. They are listed in {GUESSED_WORDS}. To correct one, add it to {file}."
    ]


def _check_coverage(train: Counter[str], lexicon: Lexicon, file: Path, guess: bool, out: Output) -> list[str]:
    """A warning if the lexicon lacks words of train. It is refused if it lacks half of them."""
    if not (rate := _oov_rate(train, lexicon.keys() | {UNKNOWN})):
        return []
    lacking = [word for word, _ in train.most_common() if word not in lexicon]
    problem = f"{file} lacks {rate:.3g}% of the training transcripts' words: {some(lacking)}."
    remedy = "Add them to the lexicon, or give no lexicon to spell each word by its letters."
    if _oov_rate(Counter(word.lower() for word in train.elements()), {word.lower() for word in lexicon}) < rate / 2:
        remedy = "Their letter case differs. Give the same --normalize here as when the transcripts were imported."
    if rate < _UNUSABLE_OOV_RATE:
        guessing = "Numbers, tags and words with new letters are not guessed." if guess else _GUESSING_ADVICE
        return [f"{problem} They are listed in {MISSING_WORDS}. {remedy} {guessing}"]
    _write_missing(out.log / MISSING_WORDS, train, lexicon)
    raise EspressoError(f"{problem} They are listed in {out.log / MISSING_WORDS}.", remedy)


def _explain_oov(dev: Counter[str], lexicon: Lexicon, vocabulary: set[str], own: dict[str, Path], is_full: bool) -> str:
    """Say what most of dev's unknown words lack: a pronunciation, or a place in the LM, which may be at its limit."""
    rate = _oov_rate(dev, vocabulary)
    if _oov_rate(dev, lexicon) < rate / 2:
        if "lm" in own:
            cause = f"{own['lm']} lacks them. Give an LM with more words."
        elif is_full:
            cause = "The LM has as many words as --max-words allows. Raise it."
        else:
            cause = "The LM's text lacks them. More text helps: give --mix, --lm-text or --lm."
    elif "lexicon" in own:
        cause = f"{own['lexicon']} lacks them. Add their pronunciations."
    else:
        cause = "They have letters that the training transcripts lack. Train on more speech, or give --lexicon."
    return f"{rate:.0f}% of dev's words cannot be recognised; {MISSING_WORDS} lists them. {cause}"
