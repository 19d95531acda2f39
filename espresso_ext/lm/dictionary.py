"""A lexicon and an LM for a corpus in any language, from its transcripts and whatever the user has."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS, DataDir
from espresso_ext.data.text import graphemes, normalize
from espresso_ext.lm.arpa import arpa_entries, rename_words
from espresso_ext.lm.lexicon import Lexicon, read_lexicon, write_lexicon
from espresso_ext.lm.ngram import UNKNOWN, arpa
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, digest_files, read_lines, write_lines
from espresso_ext.runtime.output import Output, Result


def make_dictionary(
    train: DataDir,
    dev: DataDir,
    test: DataDir,
    own: dict[str, Path],
    normalizes: bool,
    order: int,
    min_count: int,
    out_dir: Path,
) -> Result:
    """`own` has any of the user's `lexicon`, `lm` and `lm_text`. No word of dev or test reaches the LM."""
    texts = {"train": train.text(), "dev": dev.text(), "test": test.text()}
    spell = normalize if normalizes else str.split

    def build(out: Output) -> Result:
        sentences = list(texts["train"].values())
        trained = {word for words in sentences for word in words}
        if "lm_text" in own:
            sentences += [words for _, line in read_lines(own["lm_text"]) if (words := spell(line))]
        if "lm" in own:
            names = _lm_spellings(own["lm"], spell)
            rename_words(own["lm"], names | {"<s>": "<s>", "</s>": "</s>"}, out.work / "lm.arpa")
            vocabulary = set(names.values())
        else:
            vocabulary = {word for words in sentences for word in words} - RESERVED_WORDS - {UNKNOWN}
        if "lexicon" in own:
            lexicon = _own_lexicon(own["lexicon"], spell)
            _check_overlap(texts["train"], lexicon, own["lexicon"])
            vocabulary = vocabulary & lexicon.keys() if "lm" in own else set(lexicon) - {UNKNOWN}
        else:
            # A letter that train never has gets no model. Dev's words are there so that dev can be aligned.
            letters = {letter for word in trained for letter in graphemes(word)}
            every = (trained | vocabulary).union(*texts["dev"].values()) - {UNKNOWN}
            lexicon = {word: [said] for word in every if letters.issuperset(said := graphemes(word))}
            vocabulary &= lexicon.keys()
        write_lexicon(out.work / "lexicon.txt", lexicon)
        if "lm" not in own:
            known = [[word if word in vocabulary else UNKNOWN for word in words] for words in sentences]
            write_lines(out.work / "lm.arpa", arpa(known, vocabulary.union(*known), order, min_count))

        rates = {name: _oov_rate(text, vocabulary) for name, text in texts.items()}
        phones = {phone for variants in lexicon.values() for each in variants for phone in each}
        summary = f"{len(vocabulary)} words of {len(phones)} {'phones' if 'lexicon' in own else 'graphemes'}; OOV rate "
        summary += ", ".join(f"{rate:.1f}% in {name}" for name, rate in rates.items())
        warning = f"{rates['dev']:.0f}% of dev's words cannot be recognised. More text helps: give --lm-text or --lm."
        return {"summary": summary, "oov_rate": rates, "warnings": [warning] * (rates["dev"] > 10)}

    inputs = {name: digest(text) for name, text in texts.items()} | {name: digest_files(f) for name, f in own.items()}
    settings = {"normalize": normalizes, "order": order, "min_count": min_count}
    return Output(out_dir, "make_dictionary", settings, inputs).make(build)


def _oov_rate(text: dict[str, list[str]], vocabulary: set[str]) -> float:
    known = Counter(word in vocabulary for words in text.values() for word in words)
    return 100 * known[False] / max(known.total(), 1)


def _check_overlap(text: dict[str, list[str]], lexicon: Lexicon, file: Path) -> None:
    if (rate := _oov_rate(text, set(lexicon))) >= 50:
        lacking = dict.fromkeys(word for words in text.values() for word in words if word not in lexicon)
        raise EspressoError(
            f"{file} lacks {rate:.0f}% of the training transcripts' words: {some(lacking)}.",
            "Give a lexicon of this corpus's language and script, or none for a graphemic one.",
        )


def _own_lexicon(file: Path, spell: Callable[[str], list[str]]) -> Lexicon:
    """Less the entries that no transcript can hold, such as those of several words and of tags."""
    lexicon: Lexicon = {}
    for word, variants in read_lexicon(file).items():
        if len(spelt := spell(word)) == 1:
            lexicon[spelt[0]] = list(dict.fromkeys(lexicon.get(spelt[0], []) + variants))
    return lexicon


def _lm_spellings(lm: Path, spell: Callable[[str], list[str]]) -> dict[str, str]:
    """Each word as the transcripts spell it. Of several that would be spelt alike, the likeliest stays."""
    likeliest: dict[str, tuple[float, str]] = {}
    for weight, words, _ in arpa_entries(lm):
        if len(words) == 1 and words[0] not in RESERVED_WORDS and len(spelt := spell(words[0])) == 1:
            likeliest[spelt[0]] = max(likeliest.get(spelt[0], (-1e99, "")), (float(weight), words[0]))
    if not likeliest:
        raise EspressoError(f"{lm} has no words.", "Give an ARPA file, plain or .gz. For plain text, give --lm-text.")
    return {word: spelt for spelt, (_, word) in likeliest.items() if spelt != UNKNOWN}
