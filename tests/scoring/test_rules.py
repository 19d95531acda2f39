"""Equivalent spellings, and the errors on unknown words."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inprocess import run_here
from support import make_data_dir

from espresso_ext import EspressoError
from espresso_ext.data.datadir import write_tables
from espresso_ext.scoring.details import write_details
from espresso_ext.scoring.rules import Rules
from espresso_ext.scoring.unknown import unknown_table, write_unknown


def rules_of(text, folder):
    (folder / "same").write_bytes(text.encode())
    return Rules(equivalents=folder / "same")


@pytest.mark.parametrize(
    "text",
    [
        "ok okay\nеще ищё\nе ё\n",
        '\ufeff# Ours\r\n\r\nЕ\tЕ\u0308\r\n,,\r\nOK, Okay # both\r\n"ещё";"ище";\r\n',
        "е=ё\nok = okay\nеще|ище",
    ],
)
def test_letters_and_words_take_their_first_spelling(text, tmp_path):
    assert rules_of(text, tmp_path)(["ёж", "ЁЖ", "Okay", "okays", "ищё", "iPod"]) == [
        "еж",
        "ЕЖ",
        "Ok",
        "okays",
        "еще",
        "iPod",
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a b\nc\n", "line 2: 'c'"),
        ("alright,all right\n", "line 1"),
        ("a -> b\n", "line 1"),
        ("ok okay\n\nokay okey\n", "line 3: okay is on line 1 too"),
        ("# a b\n", "has no spellings"),
    ],
)
def test_a_line_that_could_be_misread_is_refused(text, problem, tmp_path):
    with pytest.raises(EspressoError, match=problem):
        rules_of(text, tmp_path)


def test_unifying_twice_changes_nothing_more(tmp_path):
    rules = rules_of("ab bb cc\na c\n", tmp_path)

    @settings(derandomize=True)
    @given(st.lists(st.text("abcABC", min_size=1, max_size=3)))
    def check(words):
        assert rules(rules(words)) == rules(words)

    check()


def test_another_systems_transcripts_are_scored_with_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables(make_data_dir(Path("data"), [800]), {"text": {"u00": "ещё трёх елок"}})
    Path("heard").write_text("u00 Еще 3 ёлок.\n")
    rules_of("е ё", tmp_path)
    step, folders = ["steps/score_transcripts.py", "--language", "ru"], ["data", "heard", "data", "heard", "score"]
    assert "[ 2 / 3," in run_here(*step, *folders)
    printed = run_here(*step, "--equivalents", "same", *folders)
    assert "[ 0 / 3," in printed and "count as the same: е=ё." in printed


def test_every_system_is_judged_on_the_last_ones_unknown_words(tmp_path):
    references = {"u": ["a", "a", "b", "c", "d"]}
    for system, heard in {"other": "a x b c d y", "ours": "a a b x"}.items():
        for place in ("dev", "."):
            write_details(folder := tmp_path / system / place / "wer_details", references, {"u": heard.split()}, {})
            write_unknown(folder, references, {"graph": "abc", "train": "a"} if system == "ours" else {"graph": "abcd"})
    systems = {name: tmp_path / name for name in ("other", "ours")}
    assert [" ".join(line.split()) for line in unknown_table(systems).splitlines()[1:]] == [
        "not in the graph not in train the rest",
        "dev test dev test dev test",
        "1 1 3 3 2 2 (words)",
        "0.0 0.0 0.0 0.0 50.0 50.0 other",
        "100.0 100.0 66.7 66.7 0.0 0.0 ours",
    ]
    assert unknown_table({"other": systems["other"]}) == ""
