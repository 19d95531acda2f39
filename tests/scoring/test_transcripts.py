"""Scoring another recognizer's transcripts, and splitting the WER by group."""

import json
from itertools import chain, product
from pathlib import Path

import kaldialign
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from support import make_data_dir

from espresso_ext import EspressoError, EspressoWarning
from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.scoring.groups import Grouping
from espresso_ext.scoring.respelling import Respeller, closest_reading
from espresso_ext.scoring.wer import Errors

SCORE = ("steps/score_transcripts.py", "data", "heard.txt", "data", "heard.txt", "exp/other/score")


def respelt(text, reference, language="en"):
    return " ".join(Respeller([reference.split()], language)(text, reference.split()))


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("0351.", "zero three five one"),
        ("2505", "two five zero five"),
        ("2, 5, 0-5", "TWO FIVE OH FIVE"),
        ("In 1905, 105 came.", "in nineteen oh five a hundred and five came"),
        ("1,905 or 20", "one thousand nine hundred five or twenty"),
        ("the 21st, in the 1990s", "the twenty first in the nineteen nineties"),
        ("$5.50 & $1, or 3.14%", "five dollars and fifty cents and one dollar or three point one four percent"),
        ("at 10:30 or 7:00", "at ten thirty or seven o'clock"),
        ("OK, Mr. Lee’s here. [MUSIC]", "okay mister lee's here"),
        ("room 12", "room 12"),
        ("the well known man, The end", "The well-known man. the END"),
        ("1" * 40, "one " * 39 + "one"),
        ("今天很好。", "今天 很 好"),
    ],
)
def test_text_that_differs_only_in_how_it_is_written_has_no_errors(text, reference):
    assert respelt(text, reference) == reference


@pytest.mark.parametrize(
    ("text", "reference", "language", "expected"),
    [
        ("0352", "ZERO THREE FIVE ONE", "en", "ZERO THREE FIVE TWO"),
        ("Well, 20 cats!", "thirty dogs", "en", "well twenty cats"),
        ("", "a b", "en", ""),
        ("Hello.", "", "en", "hello"),
        ("so", "<unk> so", "en", "so"),
        ("21 Äpfel", "einundzwanzig birnen", "de", "einundzwanzig äpfel"),
        ("Işık bir", "IŞIK İKİ", "tr", "IŞIK BİR"),
        ("21 x", "a x", "yo", "21 x"),
    ],
)
def test_real_errors_stay(text, reference, language, expected):
    assert respelt(text, reference, language) == expected


WORDS = st.lists(st.sampled_from("abc"), max_size=3)


@given(st.lists(st.lists(WORDS, min_size=1, max_size=3), max_size=4), st.lists(st.sampled_from("abc"), max_size=7))
def test_the_closest_reading_is_the_first_that_brute_force_finds(pieces, reference):
    every = [list(chain(*choice)) for choice in product(*pieces)]
    best = min(every, key=lambda words: kaldialign.edit_distance(reference or ["x"], words)["total"])
    assert closest_reading(pieces, reference or ["x"]) == best


@pytest.mark.parametrize("count", [1, 7, 333])
def test_the_interval_is_that_of_one_draw_after_another(count):
    counts, random = np.random.default_rng(count).integers(1, 9, (count, 4)), np.random.default_rng(0)
    picks = (counts[random.integers(count, size=count)].sum(0) for _ in range(1000))
    rates = [100 * totals[1:].sum() / totals[0] for totals in picks]
    assert Errors(counts).interval(1000) == tuple(np.percentile(rates, [2.5, 97.5]))


@pytest.fixture
def scored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = {
        "text": {"u00": "ONE TWO", "u01": "GO ON", "u02": "A B C D", "u03": ""},
        "utt2spk": {"u00": "ann", "u01": "ann", "u02": "bo", "u03": "cy"},
        "spk2age": {"ann": "10", "bo": "9", "cy": "40"},
    }
    write_tables(make_data_dir(Path("data"), [800] * 4), tables)
    Path("heard.txt").write_text("u00 12.\nu01 Go in!\nu03\n")
    return run_here(*SCORE)


def test_a_file_of_transcripts_is_scored_and_a_missing_one_counts_as_deletions(scored):
    assert scored.endswith("%WER 62.50 [ 5 / 8, 0 ins, 4 del, 1 sub ]\n")
    assert "1 in test without a hypothesis, counted as deletions: u02" in scored
    assert Path("exp/other/score/hyp.txt").read_text() == "u00 ONE TWO\nu01 GO IN\nu02\nu03\n"
    assert json.loads(Path("exp/other/score/step.json").read_text())["result"]["test"]["interval"][0] < 62.5
    Path("heard.txt").write_text("u00,12.\n")
    assert "has utterances that data lacks: u00,12." in refusal_here(*SCORE)


def test_a_file_of_transcripts_that_is_missing_or_has_no_words_is_refused(scored):
    for text in ("", "u00\nu01\n"):
        Path("heard.txt").write_text(text)
        assert "heard.txt has no words" in refusal_here(*SCORE)
    Path("heard.txt").unlink()
    assert "heard.txt does not exist" in refusal_here(*SCORE)


def test_a_file_of_transcripts_is_read_without_markup_or_refused(scored):
    Path("heard.txt").write_text("u00\t<b>one</b>&nbsp;two\nu01\tgo on\nu02\ta b c d\nu03\n")
    assert "%WER 0.00" in run_here(*SCORE)
    assert "--language germn is not a language" in refusal_here(SCORE[0], "--language", "germn", *SCORE[1:])
    for text, cause in [("u00\tone two\t0.9\n", "more than two columns"), ("u00 \x1b[32mone\n", "colour codes")]:
        Path("heard.txt").write_text(text)
        assert cause in refusal_here(*SCORE)


def figures(name):
    grouping = Grouping.open(name, dict.fromkeys(("dev", "test"), DataDir(Path("data"))))
    rows = grouping.rows({"other": Path("exp/other/score")})
    return [(row["group"], row["test"] and (row["test"]["wer"], row["test"]["words"])) for row in rows]


def test_groups_come_from_a_table_of_the_data_dir_or_from_any_file(scored):
    assert figures("spk2age") == figures("data/spk2age") == [("9", (100, 4)), ("10", (25, 4)), ("40", None)]
    Path("ages.txt").write_bytes(b"\xef\xbb\xbfspeaker\tage\r\nann\t10\r\n\r\nbo 9\r\ncy 40\r\n")
    assert figures("ages.txt") == figures("spk2age")
    Path("moods").write_text("u00 very calm\nu01 cross\n")
    assert figures("moods") == [("cross", (50, 2)), ("very calm", (0, 2)), ("(not listed)", (100, 4))]
    with pytest.warns(EspressoWarning, match="no group for 2 utterances of test: u02, u03"):
        Grouping.open("moods", {"test": DataDir(Path("data"))}).table({})


@pytest.mark.parametrize(
    "text",
    [
        "speaker,region\nann,north\nbo,New York\ncy,north\n",
        'Regions\n"ann"; "north";\n"bo"; "New York";\n"cy"; "north";\n',
        "north\tann\nNew York\tbo\nnorth\tcy\n",
        "north ann\nNew York bo\nnorth cy\n",
        "ann north # moved\nbo New York\ncy NORTH\nann north\n",
    ],
)
def test_a_map_in_another_form_gives_the_same_groups(scored, text):
    Path("map").write_text(text)
    assert figures("map") == [("New York", (100, 4)), ("north", (25, 4))]


@pytest.mark.parametrize(
    "text",
    [
        "ann north\nbo north check this\n",
        "ann\tnorth\nbo\tsouth\tcheck this\n",
        "speaker,region,age\nbo,south,9\n",
        "\nann north 10\nbo south 9\n",
        "ann north\nann south\n",
    ],
)
def test_a_map_that_gives_more_than_one_group_is_refused(scored, text):
    Path("map").write_text(text)
    with pytest.raises(EspressoError, match="map, line 2"):
        figures("map")


def test_a_map_that_is_missing_or_about_others_is_refused(scored):
    with pytest.raises(EspressoError, match=r"(?s)spk2sex is neither .* one of: spk2age, utt2spk"):
        figures("spk2sex")
    Path("spk2sex").write_text("u00 f\n")
    with pytest.raises(EspressoError, match="gives a group for no utterance of dev or test"):
        figures("spk2sex")
