import argparse

import pytest
from support import run

from espresso_ext import EspressoError
from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.lm.arpa import read_unigrams
from espresso_ext.lm.dictionary import DictionaryOptions, make_dictionary
from espresso_ext.lm.lexicon import read_lexicon
from espresso_ext.lm.word_lists import commonest_words, language_code, shortest_code


def sets(folder, *texts):
    for name, text in zip(("train", "dev", "test"), texts, strict=True):
        write_tables(folder / name, {"wav.scp": {name: "u.wav"}, "text": {name: text}})
    return [folder / name for name in ("train", "dev", "test")]


def test_a_language_has_one_code_however_it_is_typed():
    assert {shortest_code(language_code(text)) for text in ("en", "EN", "en-US", "en_GB", "eng")} == {"en"}
    with pytest.raises(argparse.ArgumentTypeError):
        language_code("Russian")


def test_a_language_without_a_list_gets_no_other_languages_words(tmp_path):
    assert commonest_words("be") == {}
    done = run("steps/make_dictionary.py", "--language", "cy", *sets(tmp_path, "y ci", "y cic", "y"), tmp_path / "dict")
    assert "There is no word list for cy" in done.stderr


def test_a_countrys_code_is_refused():
    with pytest.raises(EspressoError, match="cz names no language"):
        shortest_code("cz")


def test_for_ctc_words_with_new_letters_are_named_and_many_unknown_words_get_their_remedy(tmp_path):
    folders = sets(tmp_path, "it is not so", "its sons", "son")
    assert "must be spelt" in run("steps/make_dictionary.py", "--ctc", *folders, tmp_path / "closed").stderr
    done = run("steps/make_dictionary.py", "--ctc", "--language", "en", *folders, tmp_path / "open")
    assert "lacks one of their letters: the, and" in done.stdout and not done.stderr
    assert {"its", "it's"} & read_lexicon(tmp_path / "open/lexicon.txt").keys() == {"its"}


def test_greek_words_end_in_their_final_sigma():
    assert "της" in commonest_words("el")


def test_the_list_opens_the_vocabulary_and_without_it_the_remedy_is_named(tmp_path):
    folders = sets(tmp_path, "да нет дом там", "мода тема", "монета тотмотдот")
    assert "Give --language" in run("steps/make_dictionary.py", *folders, tmp_path / "closed").stderr
    done = run("steps/make_dictionary.py", "--language", "ru", *folders, tmp_path / "open")
    assert "0.0% in dev, 50.0% in test" in done.stdout and not done.stderr
    unigrams, lexicon = read_unigrams(tmp_path / "open/lm.arpa"), read_lexicon(tmp_path / "open/lexicon.txt")
    assert unigrams["он"] > unigrams["монета"] and lexicon["монета"] == [tuple("монета")] and "мы" not in lexicon


def test_a_list_of_another_length_redoes_the_dictionary(tmp_path, monkeypatch):
    folders, sizes = [DataDir(each) for each in sets(tmp_path, "да нет дом там", "да", "нет")], []
    for length in (100, 1000):
        monkeypatch.setattr("espresso_ext.lm.word_lists._OTHER_WORDS", length)
        make_dictionary(*folders, DictionaryOptions("ru"), tmp_path / "dict")
        sizes.append(len(read_lexicon(tmp_path / "dict/lexicon.txt")))
    assert sizes[0] < sizes[1]


def test_the_list_takes_the_transcripts_spelling_of_a_word(tmp_path):
    folders = map(DataDir, sets(tmp_path, "die straße ist es", "die", "die"))
    make_dictionary(*folders, DictionaryOptions("de"), tmp_path / "dict")
    assert {"straße", "strasse", "seite"} & read_unigrams(tmp_path / "dict/lm.arpa").keys() == {"straße", "seite"}


@pytest.mark.full
def test_english_has_cmudicts_phones_and_no_word_because_dev_or_test_has_it(tmp_path):
    folders = sets(tmp_path, "PLEASE UNMUTE ME", "PLEASE REDIALIZE ME", "THE VOICEMAILBOX")
    make_dictionary(*map(DataDir, folders), DictionaryOptions("en"), tmp_path / "dict", decodes=False)
    lexicon = read_lexicon(tmp_path / "dict/lexicon.txt")
    assert lexicon.keys() == read_unigrams(tmp_path / "dict/lm.arpa").keys() and len(lexicon) > 29_000
    assert lexicon["MEASURE"] == [("M", "EH", "ZH", "ER")] and lexicon["UNMUTE"] == [("AH", "N", "M", "Y", "UW", "T")]
    assert not {"REDIALIZE", "VOICEMAILBOX"} & lexicon.keys()
    with pytest.raises(EspressoError, match="corpus's own --language"):
        make_dictionary(*map(DataDir, sets(tmp_path, "да", "да", "да")), DictionaryOptions("en"), tmp_path / "dict")
