import gzip
import random
import textwrap
from itertools import product

import pytest
from arpa_files import arpa
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext import EspressoError
from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.lm.arpa import arpa_entries, read_unigrams
from espresso_ext.lm.dictionary import DictionaryOptions, make_dictionary

pytestmark = pytest.mark.filterwarnings("ignore::espresso_ext.runtime.errors.EspressoWarning")
COMMON = ["".join(letters) for letters in product("abc", repeat=3)]
RARE = ["".join(letters) for letters in product("abc", repeat=4)]
FORMS = {
    "a line": lambda text: text,
    "in capitals": lambda text: f'"{text.upper()}!"',
    "after its id": lambda text: f"spk-u0 {text}",
    "before its id": lambda text: f"{text} (spk-u0)",
    "a row": lambda text: f'u0.wav,spk,"{text}",3.5',
    "in a paragraph": lambda text: f"Aaa abc. {text.capitalize()}, cab bac.",
    "wrapped": lambda text: textwrap.fill(f"aaa {text} cab", 12),
}


def sentences(generator, count, words=COMMON):
    return [generator.choices(words, k=generator.randint(3, 9)) for _ in range(count)]


def data_dirs(folder, **sets):
    for name, text in sets.items():
        keys = [f"{'spk' if name != 'train' else 'other'}-u{number}" for number in range(len(text))]
        tables = {"wav.scp": dict.fromkeys(keys, "u.wav"), "text": dict(zip(keys, map(" ".join, text), strict=True))}
        write_tables(folder / name, tables)
    return [DataDir(folder / name) for name in ("train", "dev", "test")]


@pytest.mark.parametrize("route", ["transcripts", "lm_text", "mix", "gzip in a folder"])
@given(st.integers(0, 999), st.integers(4, 20), st.sampled_from(list(FORMS)), st.sampled_from(["dev", "test"]))
def test_a_planted_sentence_is_in_no_lm(tmp_path_factory, route, seed, length, form, name):
    folder, generator = tmp_path_factory.mktemp("planted"), random.Random(seed)
    secret = generator.sample(RARE, length)
    sets = {"train": sentences(generator, 9), "dev": sentences(generator, 2), "test": sentences(generator, 2)}
    sets[name].insert(0, secret)
    lines = [" ".join(words) for words in sentences(generator, 9)]
    lines.insert(4, FORMS[form](" ".join(secret)))
    text, options = "\n".join([*lines, "acb acbacb"]), {}
    if route == "transcripts":
        sets["train"].insert(4, ["aaa", *secret, "cab"][seed % 2 :])
    elif route == "gzip in a folder":
        (folder / "texts").mkdir()
        (folder / "texts/a.gz").write_bytes(gzip.compress(text.encode()))
        options = {"mix": (folder / "texts",)}
    else:
        (folder / "text").write_text(text)
        options = {route: folder / "text" if route == "lm_text" else (folder / "text",)}
    make_dictionary(*data_dirs(folder, **sets), DictionaryOptions(**options), folder / "dict")
    grams = [words for _, words, _ in arpa_entries(folder / "dict/lm.arpa")]
    assert (["acb", "acbacb"] in grams) == (route != "transcripts")
    # The acoustic model has heard the words of its own transcripts, so those stay as 1-grams.
    assert not [words for words in grams if set(words) & set(secret) and len(words) > (route == "transcripts")]


def remove(held_out, text, how="remove_from_text"):
    remover = getattr(HeldOutText([{"u1": held_out.split()}]), how)
    return "|".join(map(" ".join, remover(line.split() for line in text.split("|"))))


def test_a_short_transcript_goes_only_where_it_is_a_whole_line_of_an_outside_text():
    assert remove("thank you", "thank you|u1 thank you|thank you u1|i thank you all") == "i thank you all"
    assert remove("thank you", "thank you|go", "remove_from_transcripts") == "thank you|go"


def test_a_part_of_a_long_transcript_is_cut_out_and_the_rest_of_the_line_stays():
    assert remove("a b c d e f g h i j k", "x y b c d e f g h i j z|c d e f g h i") == "x y|z|c d e f g h i"


def test_words_that_keep_their_case_and_punctuation_are_found():
    assert remove("THE CAT SAT DOWN", "So, u1,The cat sat down. Fine") == "So,|Fine"


@pytest.mark.parametrize(("route", "name"), [("lm", "test"), ("mix", "dev")])
def test_a_finished_lm_that_was_trained_on_held_out_text_is_refused(tmp_path, route, name):
    generator = random.Random(0)
    sets = {each: sentences(generator, 20) for each in ("train", "dev", "test")}
    folders, lm, other = data_dirs(tmp_path, **sets), tmp_path / "lm", sentences(generator, 3000)
    options = DictionaryOptions(**{route: lm if route == "lm" else (lm,)})
    lm.write_text("\n".join(arpa(other, COMMON, 3)))
    make_dictionary(*folders, options, tmp_path / "dict")
    lm.write_text("\n".join(arpa(other + sets[name], COMMON, 3)))
    with pytest.raises(EspressoError, match="was trained on the transcripts of dev or test"):
        make_dictionary(*folders, options, tmp_path / "dict")


@pytest.mark.parametrize("is_independent", [True, False])
def test_a_lexicon_that_was_made_from_dev_gives_the_lm_none_of_its_words(tmp_path, is_independent):
    folders = data_dirs(tmp_path, train=[COMMON], dev=[RARE[:12]], test=[COMMON[:3]])
    words = COMMON + (RARE if is_independent else RARE[:12])
    (tmp_path / "lexicon").write_text("".join(f"{word} {' '.join(word)}\n" for word in words))
    make_dictionary(*folders, DictionaryOptions(lexicon=tmp_path / "lexicon"), tmp_path / "dict")
    assert read_unigrams(tmp_path / "dict/lm.arpa").keys() == set(words if is_independent else COMMON)


def test_a_neural_lm_reads_no_held_out_example(tmp_path):
    test = {"u1": ["a", "b", "c", "d"]}
    for held_out in (HeldOutText([]), HeldOutText([test])):
        with pytest.raises(EspressoError, match="has u1"):
            held_out.check_examples(tmp_path, test, test)
    held_out.check_examples(tmp_path, {"u1": ["e"]}, test)
    assert held_out.is_in(["x", "A", "b", "c", "d"]) and not held_out.is_in(["a", "b", "c"])
