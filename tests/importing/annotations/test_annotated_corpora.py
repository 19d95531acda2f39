"""Importing recordings with annotations, as Praat, ELAN and subtitle tools save them."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pympi
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from support import noise, run

from espresso_ext import EspressoError
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.importing.annotations.reading import read_tiers
from espresso_ext.importing.annotations.tiers import SUFFIXES, Interval, Tier
from espresso_ext.importing.annotations.writing import write_tiers
from espresso_ext.importing.entries import Reading
from espresso_ext.importing.sources import read_source

IMPORT = "utils/import_data.py"
SAID = [Interval(0.5, 2.0, 'She said "no"'), Interval(2.0, 3.25, "Déjà vu"), Interval(5.0, 6.0, "42")]
REPLY = [Interval(7.0, 8.0, "oh well")]
WORDS = [
    Interval(*each) for each in [(0.5, 1, "She"), (1, 1.5, "said"), (1.5, 2, "no"), (2, 2.5, "sp"), (2.5, 3, "hm")]
]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record("story.wav")


def record(name):
    (file := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, noise(80000), 8000, format="WAV")


def annotate(name, **tiers):
    write_tiers(Path("in", name), [Tier(*each) for each in tiers.items()], 60)


def read(*tiers, source="in", **options):
    """Each utterance's speaker, start, end and text, or its problem."""
    return [
        f"{each.where}: {each.problem}" if each.problem else (each.speaker, each.audio.start, each.audio.end, each.text)
        for each in read_source(Path(source), Reading(tiers=tiers, **options))
    ]


def by(speaker, intervals):
    return [(speaker, *each) for each in intervals]


def subtitles(name, text, *tiers):
    Path("in", name).write_text(text, encoding="utf-8")
    return read(*tiers)


def test_all_formats_import_to_the_same_segments_texts_and_speakers():
    record("tale.wav")
    found = []
    for suffix in SUFFIXES.values():
        annotate(f"story{suffix}", story=SAID)
        annotate(f"tale{suffix}", tale=REPLY)
        out = f"out{suffix}"
        assert f"the {suffix} file" in run_here(IMPORT, "--nj", 1, "in", out)
        found.append([Path(out, name).read_text() for name in ("segments", "text", "utt2spk")])
        for file in Path("in").glob(f"*{suffix}"):
            file.unlink()
    assert found == 4 * found[:1]
    data, texts = DataDir(Path(out)), read_table(Path(out, "text"), "utterance words...")
    assert [(data.speakers()[key], each.start, each.end, texts[key]) for key, each in data.audio.items()] == [
        ("story", 0.5, 2, "she said no"),
        ("story", 2, 3.25, "déjà vu"),
        ("story", 5, 6, "42"),
        ("tale", 7, 8, "oh well"),
    ]


@given(
    st.lists(st.text(st.characters(categories=["L", "N", "S"]) | st.sampled_from('"&<>{}\\'), min_size=1), max_size=5),
    st.sampled_from([".TextGrid", ".eaf", ".vtt"]),
)
def test_what_is_written_is_read_back(tmp_path_factory, labels, suffix):
    intervals = [Interval(number * 1.5, number * 1.5 + 1.125, label) for number, label in enumerate(labels)]
    write_tiers(file := tmp_path_factory.getbasetemp() / f"a{suffix}", [Tier("Ann", intervals)], 10)
    found = [each for tier in read_tiers(file) for each in tier.intervals]
    assert [each._replace(text=each.text.replace("\u2060", "")) for each in found] == intervals


@pytest.mark.skipif(not shutil.which("praat_nogui"), reason="needs Praat (Debian: praat)")
@pytest.mark.parametrize("form", ["text", "short text", "binary", "chronological text"])
@pytest.mark.parametrize("encoding", ["UTF-8", "try ASCII, then UTF-16"])
def test_textgrids_that_praat_saves(form, encoding):
    script = f'''
        Text writing preferences: "{encoding}"
        Create TextGrid: -1, 10, "Mary John bell", "bell"
        Insert boundary: 1, 0.00005
        Insert boundary: 1, 2
        Set interval text: 1, 2, "ʃe said" + newline$ + """no"""
        Insert point: 3, 1.5, "ding"
        Save as {form} file: "in/story.TextGrid"
    '''
    Path("make.praat").write_text(script, encoding="utf-8")
    subprocess.run(["praat_nogui", "--no-pref-files", "--run", "make.praat"], check=True)
    if form in ("binary", "chronological text"):
        assert f"is a {form.split()[0]} TextGrid" in read()[0] and "choose Save as text file" in read()[0]
        return
    content = (file := Path("in/story.TextGrid")).read_bytes()
    assert content.startswith(b"\xfe\xff") == ("16" in encoding)
    assert read() == [("Mary", 0.00005, 2, 'ʃe said "no"')]
    for size in range(0, len(content) - 8, 6):
        file.write_bytes(content[:size])
        with pytest.raises(EspressoError, match=r"story\.TextGrid"):
            read_tiers(file)


def test_only_tiers_of_utterances_are_speakers_and_the_summary_names_the_rest():
    phones = [Interval(number / 10, (number + 1) / 10, "a") for number in range(9)]
    annotate(
        "story.TextGrid", Ann=SAID, Bob=[*REPLY, Interval(8, 9, "[laughs]")], words=WORDS, x=phones, Translation=SAID
    )
    assert read() == by("Ann", SAID) + by("Bob", REPLY)
    printed = run_here(IMPORT, "--nj", 1, "in", "out")
    assert "left out Translation (translations), words (words), x (phones)" in printed and "'[laughs]'" in printed
    assert "1 utterances" in run_here(IMPORT, "--nj", 1, "--tier", "bob", "in", "bob")
    assert read("a*") == by("Ann", SAID)
    assert "names none of its tiers: 'Ann', 'Bob', 'words'" in read("Cy")[0]


def test_a_tier_that_runs_beside_another_needs_a_choice_but_a_listener_does_not():
    annotate("story.TextGrid", Ann=SAID, English=SAID[:1])
    assert "'Ann' and 'English' overlap" in read()[0]
    annotate("story.TextGrid", Ann=SAID, Bob=[Interval(1, 1.4, "mhm")])
    assert "1 utterances start while another speaker is talking" in run_here(IMPORT, "--nj", 1, "in", "out")


def test_a_tier_that_lacks_the_words_of_a_word_tier_needs_a_choice():
    annotate("story.TextGrid", words=WORDS, English=[Interval(0.5, 2, "Ella dijo que no")])
    assert "'English' covers the same speech as 'words'" in read()[0] and "--tier" in read()[0]
    assert read("words")[0] == ("story", 0.5, 2, "She said no")
    listener = [Interval(1, 1.4, "mhm")]
    annotate("story.TextGrid", words=WORDS, Ann=SAID, Bob=listener)
    assert read() == by("Ann", SAID) + by("Bob", listener)
    annotate(
        "story.TextGrid", words=[Interval(0, 1, "你好"), Interval(1, 2, "世界")], Li=[Interval(0, 2, "你好世界。")]
    )
    assert read() == [("Li", 0, 2, "你好世界。")]


def test_each_name_in_tier_must_match_in_some_recording():
    record("tale.wav")
    annotate("story.TextGrid", Ann=SAID, Ben=REPLY)
    annotate("tale.TextGrid", Cy=REPLY)
    assert read("Ann", "Cy") == by("Ann", SAID) + by("Cy", REPLY)
    message = refusal_here(IMPORT, "--skip-bad", "--tier", "Ann,Bne", "in", "out")
    assert "matches 'Bne'" in message and "Ben (not in --tier)" in message


def test_an_elan_file_needs_no_attributes_at_its_root():
    annotate("story.eaf", Ann=SAID)
    text = re.sub("<ANNOTATION_DOCUMENT[^>]*>", "<ANNOTATION_DOCUMENT>", (file := Path("in/story.eaf")).read_text())
    file.write_text(text)
    assert read() == by("Ann", SAID)
    file.write_text(text.replace("TIER_ID", "ID"))
    assert "it lacks 'TIER_ID'" in read()[0]


def test_an_overlap_within_a_tier_is_not_reported_as_another_speaker():
    subtitles("story.srt", srt((0, 3, "a"), (2, 4, "b")))
    printed = run_here(IMPORT, "--nj", 1, "--skip-bad", "in", "out")
    assert "left out 1 of 2" in printed and "another speaker" not in printed


def test_a_word_tier_is_joined_into_utterances_only_on_request():
    annotate("story.TextGrid", **{"Ann - words": WORDS, "Ann - phones": WORDS})
    assert "no tier of utterances" in read()[0]
    assert read("*words") == [("Ann", 0.5, 2, "She said no"), ("Ann", 2.5, 3, "hm")]


@pytest.mark.parametrize(
    ("first", "second", "speakers"),
    [
        (["Mary"], ["Mary"], ["story", "tale"]),
        (["transcription"], ["default"], ["story", "tale"]),
        (["A", "B"], ["A", "B"], ["story_A", "story_B", "tale_A", "tale_B"]),
        (["Speaker 1", "Ann"], ["Speaker 1", "Ann"], ["story_Speaker 1", "Ann", "tale_Speaker 1", "Ann"]),
        (["S1"], ["S2"], ["S1", "S2"]),
        (["tx@Ann"], ["Ann"], ["Ann", "Ann"]),
    ],
)
def test_a_role_is_another_person_in_each_recording_and_a_name_is_not(first, second, speakers):
    record("tale.wav")
    annotate("story.TextGrid", **dict(zip(first, [SAID[:1], REPLY], strict=False)))
    annotate("tale.TextGrid", **dict(zip(second, [SAID[:1], REPLY], strict=False)))
    assert [each[0] for each in read()] == speakers


def test_a_speakers_folder_names_tiers_that_name_nobody():
    Path("in/story.wav").unlink()
    for name in ("ann/1", "ann/2", "bob/1"):
        record(f"{name}.wav")
        annotate(f"{name}.TextGrid", Mary=REPLY)
    assert [each[0] for each in read()] == ["ann", "ann", "bob"]


def test_elan_participants_dependent_tiers_and_offset():
    document = pympi.Eaf()
    document.add_linked_file("file:///C:/field/story.wav", mimetype="audio/x-wav", time_origin=1000)
    document.add_linguistic_type("same", "Symbolic_Association", False)
    document.add_linguistic_type("parts", "Symbolic_Subdivision", False)
    document.add_tier("ref@A", part="Ann Lee")
    document.add_tier("tx@A", "same", "ref@A", part="Ann Lee")
    document.add_tier("English", "same", "tx@A")
    document.add_tier("pieces", "parts", "tx@A")
    document.add_tier("second", part="Bob")
    document.add_annotation("ref@A", 0, 2000, "story.001")
    document.add_annotation("second", 3000, 4000, "ja")
    document.add_ref_annotation("tx@A", "ref@A", 500, "guten Tag")
    (parent,) = document.tiers["tx@A"][1]
    for tier, key, text in [("English", "a90", "good day"), ("pieces", "a91", "guten"), ("pieces", "a92", "Tag")]:
        document.tiers[tier][1][key] = (parent, text, None, None)
    document.to_file("in/story.eaf")
    assert read() == [("Ann Lee", 1, 3, "guten Tag"), ("Bob", 4, 5, "ja")]
    assert read("pieces") == [("pieces", 1, 3, "guten Tag")]
    Path("in/story.eaf").write_text(Path("in/story.eaf").read_text()[:-200])
    assert "cannot be read as an ELAN file" in read()[0]


def test_webvtt_voices_markup_comments_and_ids():
    text = """WEBVTT - a title

STYLE
::cue { color: red }

intro
00:00.500 --> 00:02.000 align:start
<v.loud Ann Lee>Tom &amp; <i>Jer</i>ry
<00:01.000><c> were</c><00:01.500><c> here</c>

NOTE checked at 10:30
twice

2
00:00:01.900 --> 00:00:03.000
<v Bob><ruby>漢<rt>kan</rt></ruby></v>

00:04.000 --> 00:05.000
<v Bob>Yes.</v> <v Ann Lee>No.</v>
"""
    assert subtitles("story.en-GB.vtt", text) == [
        ("Ann Lee", 0.5, 2, "Tom & Jerry were here"),
        ("Bob", 1.9, 3, "漢"),
        ("story_unnamed", 4, 5, "Yes. No."),
    ]
    assert read("Bob") == [("Bob", 1.9, 3, "漢")] and len(read("en-gb")) == 3


def srt(*cues):
    return "".join(f"{n}\n00:00:0{a},000 --> 00:00:0{b},000\n{text}\n\n" for n, (a, b, text) in enumerate(cues, 1))


def test_srt_markup_sounds_and_speaker_labels_are_not_words():
    cues = [
        (0, 1, '{\\an8}<font color="red">Look: one</font>\n2'),
        (1, 2, "♪ ♪"),
        (2, 3, "(sighs)"),
        (3, 4, "BOB:\nHi\n7"),
    ]
    assert subtitles("story.srt", srt(*cues)) == [("story_unnamed", 0, 1, "Look: one 2"), ("BOB", 3, 4, "Hi 7")]
    cues = [(0, 1, "Ann Lee: a"), (1, 2, "Bob: b"), (2, 3, "Ann Lee: c")]
    assert subtitles("story.srt", srt(*cues)) == [("Ann Lee", 0, 1, "a"), ("Ann Lee", 2, 3, "c"), ("Bob", 1, 2, "b")]


@pytest.mark.parametrize(
    "cues",
    [
        [(0, 1, " \na"), (1, 1, "a\n "), (1, 2, "a\nb"), (2, 3, "b\nb"), (3, 4, "b\nc"), (4, 5, "c\nd")],
        [(0, 2, "a"), (1, 3, "b"), (2, 4, "b"), (3, 5, "c"), (4, 5, "d")],
    ],
)
def test_rolling_captions_give_each_line_once(cues):
    assert subtitles("story.srt", srt(*cues)) == [("story", n, n + 1, text) for n, text in enumerate("abbcd")]


def test_subtitles_in_two_languages_need_a_choice():
    subtitles("story.en.srt", srt((0, 1, "yes")))
    assert "has several annotations" in subtitles("story.fr.srt", srt((0, 1, "oui")))[0]
    assert read("fr") == [("story", 0, 1, "oui")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "story.srt",
            srt((0, 3, "a"), (2, 4, "b")),
            "story.srt, 2.000 to 4.000 s: it overlaps an interval that ends at 3",
        ),
        ("story.srt", srt((3, 2, "a")), "3.000 to 2.000 s: it does not end after it starts"),
        (
            "story.srt",
            srt((0, 1, "a"), (8, 9, "b")).replace(":09", ":19"),
            "lasts 10.00 s, short of the segment 8.0-19",
        ),
        ("other.srt", srt((0, 1, "a")), "other.srt: no recording has this annotation's name"),
        ("story.srt", srt((0, 1, "a"), (2, 3, "b")).replace("2,000 --", "2,000 -"), "line 6: expected a cue's times"),
        ("story.srt", "just some words", "has no subtitles with times"),
        ("story.vtt", "WEBVTT\n", "has no labelled intervals"),
        ("story.TextGrid", "just some words", "is not a TextGrid"),
    ],
)
def test_a_bad_annotation_is_named_with_its_fault(name, text, message):
    Path("in", name).write_text(text)
    assert message in refusal_here(IMPORT, "--nj", 1, "in", "out")


def test_overlapping_intervals_of_a_textgrid_are_refused():
    annotate("story.TextGrid", Ann=SAID)
    (file := Path("in/story.TextGrid")).write_text(file.read_text().replace("xmin = 2 ", "xmin = 1.5 "))
    assert "tier 'Ann', 1.500 to 3.250 s: it overlaps" in read()[1]


def test_an_annotation_finds_its_recording():
    record("story.mp4")
    annotate("STORY.eaf", Ann=SAID)
    assert read() == read(source="in/story.wav") == read(source="in/STORY.eaf") == by("Ann", SAID)
    Path("in/elan").mkdir()
    Path("in/STORY.eaf").rename("in/elan/story.EAF")
    assert read() == by("Ann", SAID)
    record("elan/other.wav")
    assert "story.EAF: no recording has" in read()[-1]


@pytest.mark.parametrize("name", ["MB", "Kan", "Tobi", "MOT", "tx@ps", "Wordsworth"])
def test_a_person_is_not_taken_for_a_tier_of_glosses_or_phones(name):
    annotate("story.TextGrid", **{name: SAID, "mb": SAID, "MAU": SAID})
    assert read() == by(name.removeprefix("tx@"), SAID)


def test_a_recipe_passes_on_its_tier():
    annotate("story.TextGrid", **{"Ann Lee": SAID, "English": SAID})
    run("egs/TEMPLATE/run.sh", "--corpus-dir", "in", "--tier", "Ann L*", "--work-dir", "work", "--stop-stage", 1)
    assert list(DataDir(Path("work/data/all")).speakers().values()) == 3 * ["Ann_Lee"]


def test_a_transcript_with_the_same_words_or_no_text_leaves_the_recording_whole():
    annotate("story.TextGrid", Ann=SAID, Bob=REPLY)
    assert read(no_text=True) == [(None, 0, None, None)]
    Path("in/story.txt").write_text(text := "She said no. Déjà vu! Forty-two. Oh well.")
    assert read() == [(None, 0, None, text)] and read("Ann") == by("Ann", SAID)
    Path("in/story.TextGrid").unlink()
    assert "Give no --tier" in refusal_here(IMPORT, "--tier", "Ann", "in", "other")


def test_notes_beside_an_annotation_are_not_taken_for_the_transcript():
    annotate("story.TextGrid", Ann=SAID)
    Path("in/story.txt").write_text("Recorded in the kitchen. She said that the fridge hums.")
    message = refusal_here(IMPORT, "--nj", 1, "in", "out")
    assert "story.TextGrid have different words" in message and "--tier" in message and "'Ann'" in message
    annotate("story.TextGrid", Ann=[])
    assert read()[0][3].startswith("Recorded")


@pytest.mark.parametrize(
    ("gains", "channels"),
    [
        pytest.param([(0.1, 1), (0.3, 0.03)], [1, 0], id="a microphone each"),
        pytest.param([(1, 0.8), (0.2, 0.3)], [None, None], id="two microphones in the room"),
        pytest.param([(1, 0), (0.3, 0)], [None, None], id="a dead channel"),
    ],
)
def test_a_speaker_with_a_channel_of_their_own_is_heard_on_it(gains, channels):
    turns = {"Zed": Interval(0.5, 2, "so we went home"), "Ann": Interval(1.4, 4, "and then what happened")}
    samples = np.zeros((40000, 2))
    for (start, end, _), gain in zip(turns.values(), gains, strict=True):
        span = slice(round(8000 * start), round(8000 * end))
        samples[span] += np.outer(np.random.default_rng(span.start).normal(0, 0.1, span.stop - span.start), gain)
    soundfile.write("in/story.wav", samples, 8000)
    annotate("story.TextGrid", **{name: [turn] for name, turn in turns.items()})
    run_here(IMPORT, "--nj", 1, "in", "out")
    assert [each.channel for each in sorted(DataDir(Path("out")).audio.values(), key=lambda it: it.start)] == channels


def test_a_free_form_textgrid_with_comments_and_trigraphs():
    Path("in/story.TextGrid").write_text(r'''"ooTextFile" "TextGrid" ! 2 "tiers"
        0 10 <exists> 2 tiers
        "TextTier" "bell" 0 10 1 point  1.5 "item [1]: ! ding"
        "IntervalTier" "Zo\e""" 0 10 3 ! it has 3 intervals
        0 5e-1 ""  0.5 2 "the item [unclear] is red!"  2 3 "M\a""dchen caf\e' \sh\ic\:f C:\bsct \??"
    ''')
    assert read() == [("Zoë", 0.5, 2, "the item [unclear] is red!"), ("Zoë", 2, 3, "Mädchen café ʃɪː C:\\ct \\??")]


@pytest.mark.skipif(not shutil.which("praat_nogui"), reason="needs Praat (Debian: praat)")
def test_trigraphs_are_read_as_praat_shows_them():
    label = "".join(f"(\\{chr(a)}{chr(b)})" for a in range(33, 127) for b in range(33, 127) if 92 not in (a, b))
    quoted = label.replace('"', '""')
    Path("in/a.TextGrid").write_text(
        f'"ooTextFile"\n"TextGrid" 0 1 <exists> 1 "IntervalTier" "a" 0 1 1 0 1 "{quoted}"\n'
    )
    script = (
        'Read from file: "in/a.TextGrid"\na$ = Get label of interval: 1, 1\nwriteInfo: backslashTrigraphsToUnicode$(a$)'
    )
    Path("show.praat").write_text(script)
    shown = subprocess.check_output(
        ["praat_nogui", "--no-pref-files", "--utf8", "--run", "show.praat"], encoding="utf-8"
    )
    assert read_tiers(Path("in/a.TextGrid"))[0].intervals[0].text == shown.strip() != label


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("xmax = 3.25", "xmax = 3,25", "line 25, expected an end time, but found '3,25'"),
        ("size = 6", "size = 5", "expected the end of the file"),
        ('""no"""', '"no""', "line 22, expected"),
    ],
)
def test_a_damaged_textgrid_is_refused_at_its_line(old, new, message):
    annotate("story.TextGrid", Ann=SAID)
    (file := Path("in/story.TextGrid")).write_text(file.read_text().replace(old, new))
    assert message in read()[0]


@pytest.mark.parametrize(
    ("links", "start"),
    [
        ({"ZOOM0001.wav": 3300}, 3.8),
        ({"camera.mp4": 0, "ZOOM0001.WAV": 3300}, 3.8),
        ({"story.wav": 0, "ZOOM0001.wav": 3300}, 0.5),
        ({"left.wav": 1000, "right.wav": 3300}, None),
    ],
)
def test_the_offset_of_a_renamed_recording_is_applied_unless_it_is_in_doubt(links, start):
    document = pympi.Eaf()
    for name, origin in links.items():
        document.add_linked_file(f"file:///C:/field/{name}", mimetype="audio/x-wav", time_origin=origin)
    document.add_annotation("default", 500, 2000, "guten Tag")
    document.to_file("in/story.eaf")
    assert read()[0][1] == start if start else "different offsets (left.wav at 1 s, right.wav at 3.3 s)" in read()[0]


def elan(**tiers):
    """Each tier is its type, its parent and its intervals."""
    document = pympi.Eaf()
    for name, (kind, parent, intervals) in tiers.items():
        document.add_linguistic_type(kind, "Included_In" if parent else None)
        document.add_tier(name, kind, parent)
        for start, end, text in intervals:
            document.add_annotation(name, round(1000 * start), round(1000 * end), text)
    Path("in/story.eaf").unlink(missing_ok=True)
    document.to_file("in/story.eaf")
    return read()


def test_headings_that_span_the_speech_are_no_speaker():
    headings = [Interval(0, 4, "intro"), Interval(4, 10, "the end")]
    assert elan(Ann=("speech", None, SAID), SectionMarker=("part", None, headings)) == by("Ann", SAID)
    assert "may label the same speech" in elan(Ann=("speech", None, SAID), Hands=("shape", None, [(1, 1.4, "fist")]))[0]
    Path("in/story.eaf").unlink()
    annotate("story.TextGrid", Ann=SAID, Topic=headings)
    assert read() == by("Ann", SAID)


def test_a_tier_of_words_may_respell_the_transcription():
    phrase, words = [Interval(0, 2, "gonna leave")], [Interval(0, 1.5, "going to"), Interval(1.5, 2, "leave")]
    assert elan(Phrase=("a", None, phrase), Word=("b", "Phrase", words[:1])) == by("story", phrase)
    Path("in/story.eaf").unlink()
    annotate("story.TextGrid", Phrase=phrase, Word=words)
    assert read() == by("story", phrase)


def test_elan_annotations_are_ordered_by_their_links_and_may_have_any_ids():
    slots = {"z": 'TIME_VALUE="2000"', "y": "", "x": 'TIME_VALUE="1000"'}
    timed = (
        '<ALIGNABLE_ANNOTATION ANNOTATION_ID="{0}" TIME_SLOT_REF1="{1}" TIME_SLOT_REF2="{2}">{3}</ALIGNABLE_ANNOTATION>'
    )
    part = '<REF_ANNOTATION ANNOTATION_ID="{0}" ANNOTATION_REF="{1}" {2}>{3}</REF_ANNOTATION>'
    tiers = {
        'TIER_ID="Ann"': (timed, [("day", "y", "z"), ("good", "x", "y")]),
        'TIER_ID="parts" PARENT_REF="Ann"': (
            part,
            [("od", "good", 'PREVIOUS_ANNOTATION="go"'), ("go", "good", ""), ("d", "day", "")],
        ),
        'TIER_ID="letters" PARENT_REF="parts"': (
            part,
            [("g", "go", ""), ("o", "go", 'PREVIOUS_ANNOTATION="g"'), ("O", "od", ""), ("D", "day", "")],
        ),
    }
    text = "".join(f'<TIME_SLOT TIME_SLOT_ID="{name}" {value}/>' for name, value in slots.items())
    for attributes, (form, rows) in tiers.items():
        annotations = (form.format(*row, f"<ANNOTATION_VALUE>{row[0]}</ANNOTATION_VALUE>") for row in rows)
        text += f"<TIER {attributes}>{''.join(f'<ANNOTATION>{each}</ANNOTATION>' for each in annotations)}</TIER>"
    Path("in/story.eaf").write_text(f"<ANNOTATION_DOCUMENT>{text}</ANNOTATION_DOCUMENT>")
    assert read() == [("Ann", 1, 2, "good day")] and read("parts") == [("parts", 1, 2, "go od d")]
    assert read("letters") == [("letters", 1, 2, "g o O D")]


@pytest.mark.parametrize("mark", ['<font color="#00ff00">{}</font>', "<u>{}</u>", "{{\\b1}}{}{{\\b0}}"])
def test_a_sentence_that_is_repeated_for_each_highlighted_word_is_given_once(mark):
    first, second, third = (text.replace("_", mark.format("no")) for text in ("_ no no", "no _ no", "no no _"))
    texts = [first, "no no no", second, third, first, second, third, mark.format("yes"), mark.format("yes")]
    assert subtitles("story.srt", srt(*((n, n + 1, text) for n, text in enumerate(texts)))) == by(
        "story", [(0, 4, "no no no"), (4, 7, "no no no"), (7, 8, "yes"), (8, 9, "yes")]
    )


def test_a_line_that_grows_word_by_word_is_given_once():
    cues = [(n, n + 1, text) for n, text in enumerate(["we", "we left", "we left early", "so", "so what"])]
    assert subtitles("story.srt", srt(*cues)) == by("story", [(0, 3, "we left early"), (3, 5, "so what")])


@pytest.mark.parametrize(
    "texts",
    [
        ["OK: here we go", "Я: пошёл", "WARNING: it is hot"],
        ["10:30:15, she said", "at\n10:30 - 11:00", "go\n--> there", "12:45"],
        ["Here it is: a cat", "I said: no", "And so on: yes"],
    ],
)
def test_text_that_resembles_a_label_or_a_timing_is_text(texts):
    cues = [(n, n + 1, text) for n, text in enumerate(texts)]
    assert subtitles("story.srt", srt(*cues)) == [("story", a, b, text.replace("\n", " ")) for a, b, text in cues]


@pytest.mark.parametrize("times", ["00:00:01 --> 00:00:03", "0:00:01.0-->0:00:03:000", "00:01 --> 00:03"])
def test_srt_times_need_no_milliseconds(times):
    assert subtitles("story.srt", f"1\n{times}\nhello\n") == [("story", 1, 3, "hello")]


@pytest.mark.parametrize(
    "text", ["<ruby>川<rt>かわ</ruby>だ", "<ruby>川<rp>(</rp><rt.small>かわ</rt><rp>)</rp></ruby>だ"]
)
def test_the_reading_above_a_word_is_not_said_again(text):
    assert subtitles("story.vtt", f"WEBVTT\n\n00:01.000 --> 00:03.000\n{text}\n") == [("story", 1, 3, "川だ")]
