from types import SimpleNamespace

import pytest
from arpa_files import arpa

from espresso_ext import EspressoError
from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.data.text import normalize
from espresso_ext.lm.arpa import read_unigrams
from espresso_ext.lm.dictionary import DictionaryOptions, make_dictionary
from espresso_ext.lm.lexicon import read_lexicon

pytestmark = pytest.mark.filterwarnings("ignore::espresso_ext.runtime.errors.EspressoWarning")
RUSSIAN = ("да нет да", "да дан", "нет тен тен zed")


def lm_of(text):
    return "\r\n".join(arpa([text.split(" ")], set(text.split(" ")), 2))


@pytest.fixture
def make(tmp_path):
    def make(texts=RUSSIAN, mode=True, guess=False, **files):
        sets = [tmp_path / name for name in ("train", "dev", "test")]
        for folder, text in zip(sets, [texts] * 3 if isinstance(texts, str) else texts, strict=True):
            write_tables(folder, {"wav.scp": {"u": "u.wav"}, "text": {"u": text}})
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        own, out = {name: tmp_path / name for name in files}, tmp_path / "dict"
        options = DictionaryOptions(**own, normalize=mode, order=2, guess_pronunciations=guess)
        result = make_dictionary(*map(DataDir, sets), options, out)
        return SimpleNamespace(
            lexicon={word: list(map(" ".join, each)) for word, each in read_lexicon(out / "lexicon.txt").items()},
            words=set(read_unigrams(out / "lm.arpa")),
            rates=list(result["oov_rate"].values()),
            warnings="\n".join(result["warnings"]),
            remedy=result["oov_remedy"],
            missing=(out / "missing_words.txt").read_text(),
        )

    return make


def test_the_lm_knows_no_word_of_dev_or_test(make):
    made = make()
    assert made.lexicon["дан"] == ["д а н"] and made.words == {"да", "нет"} and made.rates == [0, 50, 75]
    assert "Give --language" in made.remedy and made.missing == "тен 2\nдан 1\nzed 1\n"
    made = make(lm_text="Тен, да! [a cough]\n")
    assert made.rates == [0, 50, 25] and "dropped 1 tags ('[a cough]'), 2 punctuation marks" in made.warnings


def test_a_further_test_set_is_held_out_too(tmp_path):
    for name, text in {"train": "a b c d e a", "dev": "b a", "test": "c a", "noisy": "b c d e"}.items():
        write_tables(tmp_path / name, {"wav.scp": {"u": "u.wav"}, "text": {"u": text}})
    *sets, noisy = (DataDir(tmp_path / name) for name in ("train", "dev", "test", "noisy"))
    for held_out, expected in [([], True), ([noisy], False)]:
        make_dictionary(*sets, DictionaryOptions(), tmp_path / "dict", held_out=held_out)
        assert ("c d" in (tmp_path / "dict/lm.arpa").read_text()) == expected


def test_ones_own_lexicon_and_lm_may_have_another_case(make):
    made = make(lexicon="ДА d a\nДа(2) d @\nНЕТ n e t\nДАН d a n\nДА-ДА d a d a", lm=lm_of("ДА ДАН НЕТ ДА Да <UNK>"))
    assert made.lexicon["да"] == ["d a", "d @"] and made.words == {"да", "дан", "нет"} and made.rates == [0, 0, 75]
    assert "left out 1 words, because normalising splits, drops or merges them: Да." in made.warnings


def test_a_word_is_made_from_the_parts_that_the_lexicon_has(make):
    made = make("l'ami l'ami", lexicon="l' l\nami a m i")
    assert made.lexicon["l'ami"] == ["l a m i"] and made.rates == [0, 0, 0]


def test_turkish_files_get_the_transcripts_lower_case(make):
    assert make("ışık iyi", "tr", lexicon="IŞIK 1 S 1 k\nİYİ i j i", lm=lm_of("Işık İyi")).rates == [0, 0, 0]


@pytest.mark.parametrize("lexicon", [{}, {"lexicon": "да d a\nнет n e t\nzed z e d"}])
def test_the_phones_do_not_depend_on_the_lm(make, lexicon):
    texts, found = ("да нет да <unk>", "да дан", "нет"), []
    for lm in ({}, {"lm_text": "zed nun дед"}, {"lm": lm_of("да nun дед")}):
        found.append({phone for [phones] in make(texts, **lexicon, **lm).lexicon.values() for phone in phones.split()})
    assert found[0] == found[1] == found[2]


def test_words_that_look_like_a_lexicons_syntax_survive(make):
    words = "yes,no a a(2) ;;;x # 1 1.5"
    made = make(words, False, lm=lm_of(f"{words} new\u00a0york"))
    assert set(made.lexicon) == made.words == set(words.split()) and "they hold white space" in made.warnings


CHINESE = "我 w o3\n是 sh i4\n你 n i3\n的 d e5\n朋友 p e2 ng y ou3\n很 h e3 n\n想 x ia3 ng\n也 y e3\n"


def test_a_chinese_lexicon_serves_transcripts_of_characters(make):
    made = make(" ".join(normalize("我 是 你 的 朋友")), lexicon=CHINESE)
    assert made.rates == [0, 0, 0] and (made.lexicon["朋"], made.lexicon["友"]) == (["p e2 ng"], ["y ou3"])
    assert "朋友" not in made.words and "2 characters" in made.warnings


def test_a_chinese_lexicon_serves_transcripts_of_words(make):
    made = make("我 是 你 的 朋友", lexicon=CHINESE, lm=lm_of("我 是 你 的 朋友"))
    assert made.rates == [0, 0, 0] and made.lexicon["朋友"] == ["p e2 ng y ou3"] and not made.warnings


def test_the_file_that_lacks_words_is_named(make, tmp_path):
    lexicon = "".join(f"{word} x\n" for word in "abcd")
    made = make("a b c d e", lexicon=lexicon)
    assert "lexicon lacks them" in made.remedy and made.missing == "e 3\n"
    assert "lm lacks them" in make("a b c d", lexicon=lexicon, lm=lm_of("a b c")).remedy
    assert "letters that the training transcripts lack" in make(("a b", "a z", "a")).remedy
    with pytest.raises(EspressoError, match=r"(?s)lacks 100%.*log/missing_words.txt.*letter case"):
        make("A B B", False, lexicon=lexicon)
    assert (tmp_path / "dict/log/missing_words.txt").read_text() == "B 2\nA 1\n"


SMALL = "da D A\nnet N E T"


def test_words_that_the_lexicon_lacks_are_guessed_and_listed(make, tmp_path):
    made = make(("da da da net net tan ten ten да", "da and", "dent"), lexicon=SMALL, guess=True, lm_text="ned")
    assert (tmp_path / "dict/guessed_words.txt").read_text() == "ten T E N\ntan T A N\nand A N D\nned N E D\n"
    assert "of 4 words" in made.warnings and "(33.3% of" in made.warnings and "are not guessed" in made.warnings
    assert made.words == {"da", "net", "tan", "ten", "ned"} and "and" in made.lexicon
    assert made.missing == "да 1\nand 1\ndent 1\n"


def test_the_words_of_ones_own_lm_are_guessed(make):
    made = make("da net", lexicon=SMALL, lm=lm_of("da ten"), guess=True)
    assert made.lexicon["ten"] == ["T E N"] and "of 1 words" in made.warnings


def test_nothing_is_guessed_unless_it_is_asked_for(make, tmp_path):
    make("da net ten", lexicon=SMALL, guess=True)
    made = make("da net ten", lexicon=SMALL)
    assert made.lexicon.keys() == {"da", "net"} and "--guess-pronunciations true" in made.warnings
    assert not (tmp_path / "dict/guessed_words.txt").exists()


def test_guessing_does_not_hide_a_lexicon_of_the_wrong_language(make):
    with pytest.raises(EspressoError, match="lacks 75%"):
        make("da ten tan and", lexicon=SMALL, guess=True)


def test_the_files_take_the_capitals_of_the_transcripts(make):
    made = make("YES NO", lexicon="yes y e s\nno n o\nsnow s n o", lm_text="Yes, snow")
    assert made.words == made.lexicon.keys() == {"YES", "NO", "SNOW"}


def test_transcripts_that_were_not_normalised_are_refused(make):
    with pytest.raises(EspressoError, match=r"(?s)Yes,.*Give --normalize false"):
        make("Yes, no", lm_text="Yes, Yes,")
    assert not make("Yes, no", False, lm_text="Yes, Yes,").warnings


def test_hand_edits_are_kept(make, tmp_path):
    make()
    with (tmp_path / "dict/lexicon.txt").open("a") as file:
        file.write("да д\n")
    assert make().lexicon["да"] == ["д а", "д"]
