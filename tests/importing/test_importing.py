import csv
import gzip
import io
import json
import re
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import noise, refusal, run

from espresso_ext import EspressoError
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.data.tools.export import FORMATS, export_data
from espresso_ext.importing.entries import Reading
from espresso_ext.importing.importer import ImportOptions, import_data
from espresso_ext.importing.sources import read_source

pytestmark = pytest.mark.filterwarnings("ignore:.*the transcripts are missing")

SAID = {"a": "Hello, world!", "b": 'She said "no"', "c": "Déjà vu; it's here"}
WORDS = {"a": "hello world", "b": "she said no", "c": "déjà vu it's here"}
CSV = 'path,text\na.wav,"Hello, world!"\nb.wav,"She said ""no"""\nc.wav,Déjà vu; it\'s here\n'
TABS = "".join(f"{name}.wav\t{text}\n" for name, text in SAID.items())


class Here:
    """Jobs that run in this process, which spares each case a start of Python."""

    nj = 2

    def call(self, out, function, calls):
        return [function(*each) for each in calls]


def record(file, samples=8000, channels=1):
    file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, noise(samples * channels, samples).reshape(-1, channels), 16000, format="WAV")
    return file


def imported(source, out, columns=None, reading=None, **options):
    options = ImportOptions(
        **{"normalize": None, "no_text": False, "skip_bad": False, "speaker_pattern": None} | options
    )
    import_data([source], reading or Reading(columns or {}), options, out, Here())
    DataDir(out).validate(needs_text=False)
    return DataDir(out)


def table(data, name):
    return read_table(data.path / name, "key [value...]")


def by_file(data, name="text"):
    return {Path(source).stem: table(data, name)[key] for key, source in table(data, "utt2source").items()}


@pytest.fixture
def corpus(tmp_path):
    for name in SAID:
        record(tmp_path / f"my corpus/{name}.wav")
    return tmp_path / "my corpus"


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "My corpus, version 2\n\n" + CSV.replace("path,text", " Path , TEXT").replace("\nb", "\n,\n\nb"),
        "Audio\n" + CSV + "path,text\n",
        "sep=;\nFile Name;Transcription;\na.wav;Hello, world!;\n"
        'b.wav;"She said ""no""";\nc.wav;"Déjà vu; it\'s here";\n',
        "path\tsentence\n" + TABS,
        TABS,
        "".join(f"{name}|{text} 1|{text}\n" for name, text in SAID.items()),
        unicodedata.normalize("NFD", CSV).replace("\na", "\n.\\a").replace("Hello, ", "Hello,\n"),
        "".join(
            json.dumps({"audio_filepath": f"{n}.wav", "text": t, "duration": 0.49}) + "\n\n" for n, t in SAID.items()
        ),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(corpus, tmp_path, content):
    (corpus / "metadata.csv").write_bytes(content.encode())
    for number, source in enumerate((corpus / "metadata.csv", corpus)):
        data = imported(source, tmp_path / str(number))
        assert table(data, "text") == WORDS and set(data.durations().values()) == {0.5}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.replace('"Hello, world!"', "Hello, world!").encode(), "line 2: the row has 3 cells.*quotes"),
        (CSV.replace('world!"', "world!").encode(), "line 2: .*Close each quote"),
        (CSV.replace("path", "clip").encode(), "(?s)no column for the audio.*--audio-column"),
        (CSV.encode("latin-1"), "line 4: not UTF-8"),
        (CSV.encode("utf-16"), "line 1: not UTF-8"),
        (
            b"path,text,start,end\na.wav,x,nan,0.2\nb.wav,x,,0.2\n",
            "(?s)line 2: its times.*line 3: its times",
        ),
        ((CSV + "a.wav,again\n").encode(), "line 5: it has the same audio as .*line 2"),
        (
            b"path,text,start,end\na.wav,x,0.4,0.2\nb.wav,x,3,4\n",
            "(?s)line 2: its times.*line 3: .*short of the segment",
        ),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(corpus, tmp_path, content, cause):
    (corpus / "metadata.csv").write_bytes(content)
    for source in (corpus / "metadata.csv", corpus):
        with pytest.raises(EspressoError, match=cause):
            imported(source, tmp_path / "out")


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", categories=["L", "N", "P", "Zs"]), min_size=1).map(str.strip), min_size=1
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_pythons_csv_writes_is_read_back(texts, separator, quoting):
    written = io.StringIO()
    rows = [("path", "text"), *((f"{number}.wav", text) for number, text in enumerate(texts))]
    csv.writer(written, delimiter=separator, quoting=quoting).writerows(rows)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "list.csv").write_bytes(written.getvalue().encode())
        assert [entry.text for entry in read_source(Path(folder, "list.csv"), Reading())] == texts


@given(st.text('path,text;|\t"\n\r{}[]:0.wav ', max_size=60), st.sampled_from(["a.csv", "a.tsv", "a.jsonl", "wav.scp"]))
def test_any_text_gives_entries_or_a_message(text, name):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        try:
            assert all(entry.audio or entry.problem for entry in read_source(Path(folder, name), Reading()))
        except EspressoError as error:
            assert name in str(error)


def test_common_voice_keeps_its_splits_and_speakers(tmp_path):
    for number, (name, part) in enumerate(zip(SAID, ("train", "dev", "test"), strict=True)):
        record(tmp_path / f"cv/clips/{name}.wav")
        row = f'client_id\tpath\tsentence\tage\n{str(number) * 128}\t{name}.wav\t"{SAID[name]}\t\n'
        for file in (part, "validated"):
            (tmp_path / f"cv/{file}.tsv").write_text(row)
    (tmp_path / "cv/clip_durations.tsv").write_text("clip\tduration[ms]\na.wav\t500\n")
    data = imported(tmp_path / "cv", tmp_path / "out")
    assert by_file(data) == WORDS and by_file(data, "utt2split") == {"a": "train", "b": "dev", "c": "test"}
    assert by_file(data, "utt2spk")["b"] == "1" * 16


def test_a_folders_names_become_safe_ids_that_lead_back_and_reach_no_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["Анна К/take 1.WAV", "Bo/take 1.wav", "Bo/take_1.wav", "Bo/v1.2 $(touch x).wav", "Bo-2/日本語.wav"]
    for number, name in enumerate(names):
        record(tmp_path / "in" / name).with_suffix(".lab" if number else ".TXT").write_text(
            f"\ufeff{'x' * (number + 1)}\r\n"
        )
    (tmp_path / "in/Bo/._take 1.wav").write_text("a Mac's notes")
    data = imported(Path("in"), tmp_path / "out")
    found = {table(data, "utt2source")[key]: words for key, words in data.text().items()}
    assert found == {str(tmp_path / "in" / name): ["x" * number] for number, name in enumerate(names, 1)}
    speakers = list(data.speakers().values())
    assert speakers == sorted(speakers) and len(set(speakers)) == 3

    record(tmp_path / "t/touch x |")
    (tmp_path / "t/list.csv").write_text("clip,said\ntouch x |,`touch x`\n")
    data = imported(Path("t/list.csv"), tmp_path / "piped", {"audio": "clip", "text": "said"})
    assert list(data.durations().values()) == [0.5] and not (tmp_path / "x").exists()


def test_every_problem_is_listed_at_once_and_can_be_skipped(corpus, tmp_path):
    soundfile.write(corpus / "cut.flac", noise(64000), 16000)
    (corpus / "cut.flac").write_bytes((corpus / "cut.flac").read_bytes()[:40000])
    (corpus / "junk.wav").write_text("not audio")
    record(corpus / "empty.wav", 0)
    rows = "a.wav,yes\nb.wav,\ngone.wav,x\ncut.flac,x\njunk.wav,x\nempty.wav,x\n"
    (corpus / "list.csv").write_text("path,text\n" + rows)
    message = refusal("utils/import_data.py", corpus / "list.csv", tmp_path / "out")
    assert all(f"list.csv, line {line}: " in message for line in range(3, 8)) and "--skip-bad" in message
    assert not (tmp_path / "out/wav.scp").exists()
    done = run("utils/import_data.py", "--skip-bad", "--nj", 2, corpus / "list.csv", tmp_path / "out")
    assert DataDir(tmp_path / "out").text() == {"a": ["yes"]} and "left out 5 of 6" in done.stderr
    assert len((tmp_path / "out/left_out.txt").read_text().splitlines()) == 5 and "16000 Hz (1)" in done.stdout


@pytest.fixture
def kaldi(tmp_path):
    folder = tmp_path / "recipe/data/mine"
    folder.mkdir(parents=True)
    record(tmp_path / "recipe/call.wav", 32000, 2)
    files = {
        "wav.scp": f"call call.wav\npiped cat '{record(tmp_path / 'p.wav', 9999)}' |\n",
        "segments": "A-1 call 0 1.0 0\nB-1 call 0.5 2.01 1\nC-1 piped 0 0.63\n",
        "text": "A-1 YES <NOISE>\nB-1\nC-1 NO\n",
        "utt2spk": "A-1 A\nB-1 B\nC-1 C\n",
        "utt2dur": "A-1 1\nB-1 1.5\nC-1 0.6\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def test_a_kaldi_dir_keeps_its_ids_text_segments_and_channels(kaldi, tmp_path):
    data, call = imported(kaldi, tmp_path / "out"), soundfile.read(tmp_path / "recipe/call.wav", dtype="float32")[0]
    assert data.text() == {"A-1": ["YES", "<NOISE>"], "B-1": [], "C-1": ["NO"]}
    np.testing.assert_array_equal(data.audio["A-1"].read(16000), call[:16000, 0])
    np.testing.assert_array_equal(data.audio["B-1"].read(16000), call[8000:, 1])
    assert len(data.audio["C-1"].read(16000)) == 9999


@pytest.mark.parametrize("to", FORMATS)
def test_an_export_is_imported_with_the_same_audio_and_text(kaldi, tmp_path, to):
    (kaldi / "wav.scp").write_text(f"call call.wav\npiped {tmp_path}/p.wav\n")
    (kaldi / "text").write_text("A-1 YES\nB-1 " + "NO" * (to == "csv") + "\nC-1 NO\n")
    data = imported(kaldi, tmp_path / "train")
    file = export_data(data, to, tmp_path / "export/train")
    for number, source in enumerate((file, file.parent)):
        again = imported(source, tmp_path / str(number), normalize=False)
        assert again.text() == data.text()
        for key, audio in data.audio.items():
            np.testing.assert_allclose(again.audio[key].read(16000), audio.read(16000), atol=1e-4)
    if to == "lhotse":
        from lhotse import CutSet, load_manifest

        halves = (load_manifest(file.with_name(f"{kind}_train.jsonl.gz")) for kind in ("recordings", "supervisions"))
        cuts = CutSet.from_manifests(*halves).trim_to_supervisions(keep_overlapping=False).to_eager()
        np.testing.assert_array_equal(cuts["B-1"].load_audio()[0], data.audio["B-1"].read(16000))


def test_a_command_in_lhotses_manifest_is_not_run(tmp_path):
    source = {"type": "command", "channels": [0], "source": f"touch {tmp_path}/x"}
    line = json.dumps({"id": "r", "sources": [source], "sampling_rate": 16000, "num_samples": 9, "duration": 1})
    (tmp_path / "recordings.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    with pytest.raises(EspressoError, match=r"only a Kaldi wav\.scp"):
        imported(tmp_path / "recordings.jsonl.gz", tmp_path / "out")
    assert not (tmp_path / "x").exists()


def test_fairseqs_lists_must_agree_with_each_other_and_the_audio(corpus, tmp_path):
    (corpus / "train.tsv").write_bytes(f"\ufeff{corpus}\r\na.wav\t8,000\r\n\r\nb.wav\t8000\r\n".encode())
    (corpus / "train.wrd").write_text("ONE\n\nTWO\n\n")
    assert imported(corpus / "train.tsv", tmp_path / "out").text() == {"a": ["ONE"], "b": ["TWO"]}
    record(corpus / "b.wav", 24000)
    with pytest.raises(EspressoError, match="gives it 8000 samples, but it has 24000"):
        imported(corpus / "train.tsv", tmp_path / "out")
    (corpus / "train.wrd").write_text("Title\nONE\nTWO\n")
    with pytest.raises(EspressoError, match=r"has 3 transcripts, but .* has 2"):
        imported(corpus / "train.tsv", tmp_path / "out")


def test_the_rows_below_an_open_quote_are_kept_and_a_wrong_duration_is_a_problem(corpus, tmp_path):
    (corpus / "list.csv").write_text('path,duration,text\na.wav,0.5,"hello\nb.wav,9,no\nc.wav,1,yes" he said\n')
    with pytest.warns(match="left out 2 of 3"):
        assert table(imported(corpus / "list.csv", tmp_path / "out", skip_bad=True), "text") == {"c": "yes he said"}
    assert "line 3: the list gives it 9 s, but it lasts 0.50 s" in (tmp_path / "out/left_out.txt").read_text()


def test_folders_give_the_splits_and_the_speakers_but_not_their_sessions(tmp_path):
    names = ["train/ann/day1/a", "train/ann/day2/b", "train/bo/day1/c", "validation/cy/day1/d", "test/di/day2/e"]
    for name in names:
        record(tmp_path / f"in/data/{name}.wav")
    splits = dict(zip("abcde", ["train"] * 3 + ["dev", "test"], strict=True))
    data = imported(tmp_path / "in", tmp_path / "plain")
    assert by_file(data, "utt2split") == splits and list(data.speakers().values()) == ["ann", "ann", "bo", "cy", "di"]
    (tmp_path / "in/metadata.csv").write_text("file_name\n" + "".join(f"data/{name}.wav\n" for name in names))
    data = imported(tmp_path / "in", tmp_path / "listed", speaker_pattern=r"day(\d)")
    assert by_file(data, "utt2split") == splits and set(data.speakers().values()) == {"1", "2"}


def listed(corpus, content, name="list.csv"):
    (corpus / name).write_text(content)
    return corpus / name


@pytest.mark.parametrize("mark", "|\t,")
def test_a_table_without_a_header_asks_which_column_is_the_text(corpus, tmp_path, mark):
    file = listed(corpus, "a.wav|hello there|anna\nb.wav|good day|ben\n".replace("|", mark))
    with pytest.raises(EspressoError, match=r"(?s)column 2 .'hello there'. or 3 .'anna'.*--text-column 2"):
        imported(file, tmp_path / "out")
    data = imported(file, tmp_path / "out", {"text": "2", "speaker": "3"})
    assert by_file(data) == {"a": "hello there", "b": "good day"}
    assert by_file(data, "utt2spk") == {"a": "anna", "b": "ben"}


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [("a.wav;\nb.wav;\n", {}, "has no column for the audio"), ("a.wav|yes\n", {"text": "3"}, "has no column 3")],
)
def test_a_table_without_a_header_is_refused_if_it_lacks_a_column(corpus, tmp_path, content, columns, cause):
    with pytest.raises(EspressoError, match=cause):
        imported(listed(corpus, content), tmp_path / "out", columns)


def test_two_columns_of_different_text_need_a_choice(corpus, tmp_path):
    file = listed(corpus, "path,sentence,transcript\na.wav,one,uno\n")
    with pytest.raises(EspressoError, match="--text-column"):
        imported(file, tmp_path / "out")
    assert by_file(imported(file, tmp_path / "out", {"text": "transcript"})) == {"a": "uno"}


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("begin_time,end_time", "0.1,0.4"),
        ("Start Time,Stop", "0.1,0.4"),
        ("offset,duration", "0.1,0.3"),
        ("start_ms,end_ms", "100,400"),
    ],
)
def test_the_usual_names_of_times_give_segments(corpus, tmp_path, names, times):
    [audio] = imported(listed(corpus, f"path,{names},text\na.wav,{times},yes\n"), tmp_path / "out").audio.values()
    assert (audio.start, audio.end) == (0.1, 0.4)


@pytest.mark.parametrize(
    "names", ["from,to", "onset,end", "start,fin", "debut,end", "tmin,tmax", "seg_start,seg_end", "duration,end"]
)
def test_other_names_of_times_need_a_flag(corpus, tmp_path, names):
    file = listed(corpus, f"path,{names},text\na.wav,.1,.4,yes\n")
    with pytest.raises(EspressoError, match=r"(?s)--start-column.*--ignore-columns"):
        imported(file, tmp_path / "out")
    [audio] = imported(file, tmp_path / "a", dict(zip(("start", "end"), names.split(","), strict=True))).audio.values()
    assert (audio.start, audio.end) == (0.1, 0.4)
    assert imported(file, tmp_path / "b", reading=Reading(ignore_columns=names.split(","))).durations() == {"a": 0.5}


@pytest.mark.parametrize("times", ["0:00.1,00:00:00.4", '"00:00:00,100","00:00:00,400"'])
def test_times_may_be_written_as_on_a_clock(corpus, tmp_path, times):
    record(corpus / "long.wav", 62 * 16000)
    file = listed(corpus, f"path,start,end,text\na.wav,{times},yes\nlong.wav,0:59,00:01:01.5,no\n")
    spans = sorted((each.start, each.end) for each in imported(file, tmp_path / "out").audio.values())
    assert spans == [(0.1, 0.4), (59, 61.5)]


@pytest.mark.parametrize(
    ("table", "name", "named"),
    [
        ('{"audio": {"path": "a.wav", "start": 0.1, "end": 0.4}, "text": "yes"}', "list.jsonl", "audio.start"),
        ("path,timestamp,text\na.wav,0:00.1-0:00.4,yes", "list.csv", "timestamp"),
        ("path,In,Out,text\na.wav,00:00:00:01,00:00:00:09,yes", "list.csv", "Out"),
    ],
)
def test_times_in_other_shapes_are_not_passed_over(corpus, tmp_path, table, name, named):
    with pytest.raises(EspressoError, match=f"could be in .*{named}"):
        imported(listed(corpus, table, name), tmp_path / "out")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,start,text\na.wav,0,yes\na.wav,0.3,no\n", "line 2 has a start but no end"),
        ("path,start,end,text\na.wav,0.3,0.4,no\na.wav,0.1,,yes\n", "line 3 has a start but no end"),
        ("path,end,text\na.wav,0.2,yes\na.wav,0.4,no\n", "line 3: .* ends but no starts"),
    ],
)
def test_segments_that_would_hold_each_others_speech_are_refused(corpus, tmp_path, content, cause):
    with pytest.raises(EspressoError, match=cause):
        imported(listed(corpus, content), tmp_path / "out", skip_bad=True)


def test_a_recordings_last_segment_needs_no_end(corpus, tmp_path):
    data = imported(listed(corpus, "path,start,end,text\na.wav,0,0.25,yes\na.wav,0.25,,no\n"), tmp_path / "out")
    assert list(data.durations().values()) == [0.25, 0.25]


@pytest.mark.parametrize(
    "cells",
    [
        {"text": ["Hello", "world"]},
        {"text": ["Hello world"]},
        {"words": [{"word": " Hello", "start": 0}, {"word": " world", "start": 0.2}]},
        {"words": {"word": ["Hello", "world"], "start": [0, 0.2]}},
        {"text": "Hello world", "speaker": float("nan"), "tags": [[1], {}]},
    ],
)
def test_a_list_of_words_is_joined(corpus, tmp_path, cells):
    data = imported(listed(corpus, json.dumps({"path": "a.wav"} | cells), "list.jsonl"), tmp_path / "out")
    assert table(data, "text") == {"a": "hello world"} and data.speakers() == {"a": "a"}


@pytest.mark.parametrize("text", [["hello world", "hello word"], [1, 2], {"en": "yes", "de": "ja"}])
def test_other_lists_and_objects_are_no_transcripts(corpus, tmp_path, text):
    file = listed(corpus, json.dumps({"path": "a.wav", "text": text}), "list.jsonl")
    with pytest.raises(EspressoError, match=r"line 1: the column text holds (a list|an object).*--text-column"):
        imported(file, tmp_path / "out")
    assert list(imported(file, tmp_path / "out", reading=Reading(no_text=True), no_text=True).audio) == ["a"]


def test_html_entities_are_unescaped_but_an_ampersand_is_kept(corpus, tmp_path):
    text = "&quot;don&#39;t&quot; &amp; caf&amp;eacute; R&D rock&notes"
    beside = listed(record(tmp_path / "beside/a.wav").parent, text, "a.txt").parent
    for number, source in enumerate((listed(corpus, f"path,text\na.wav,{text}\n"), beside)):
        data = imported(source, tmp_path / str(number), normalize=False)
        assert table(data, "text") == {"a": '"don\'t" & café R&D rock&notes'}


def test_colour_codes_are_no_words_and_a_whole_number_is_one_speaker(corpus, tmp_path):
    rows = [
        {"path": "a.wav", "text": "\x1b[32myes\x1b[0m", "speaker": 12},
        {"path": "b.wav", "text": "no", "speaker": 12.0},
    ]
    data = imported(listed(corpus, "\n".join(map(json.dumps, rows)), "list.jsonl"), tmp_path / "out")
    assert table(data, "text") == {"a": "yes", "b": "no"} and set(data.speakers().values()) == {"12"}


def test_a_transcript_of_only_tags_is_named_as_such(corpus, tmp_path):
    with pytest.raises(EspressoError, match=r"line 2: its transcript, '\[ascending tones\]', has only tags"):
        imported(listed(corpus, "path,text\na.wav,[ascending tones]\nb.wav,yes\n"), tmp_path / "out")


def test_sentences_under_an_unknown_name_need_a_flag(corpus, tmp_path):
    with pytest.raises(EspressoError, match=r"(?s)the text could be in column said.*--no-text"):
        imported(listed(corpus, "path,artist,said\na.wav,Ann Lee,she said no\n"), tmp_path / "out")


def test_a_full_temporary_folder_stops_the_import_and_costs_no_recording(corpus, tmp_path):
    soundfile.write(corpus / "d.mp3", noise(8000), 16000)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(EspressoError, match="TMPDIR"):
        patch.setattr(tempfile, "TemporaryFile", lambda **options: Path("/dev/full").open("r+b", **options))  # noqa: SIM115
        imported(corpus, tmp_path / "out", skip_bad=True)
    assert list(imported(corpus, tmp_path / "out", skip_bad=True).audio) == ["a", "b", "c", "d"]


def test_a_recording_that_was_skipped_is_tried_again(tmp_path):
    record(tmp_path / "a.wav")
    listed(tmp_path, f"a {tmp_path}/a.wav\nb test -e {tmp_path}/ready && cat {tmp_path}/a.wav |\n", "wav.scp")
    with pytest.warns(match="left out 1 of 2"):
        made = [(imported(tmp_path / "wav.scp", tmp_path / "out", skip_bad=True).path / "wav.scp").stat() for _ in "12"]
    assert made[0].st_ino == made[1].st_ino
    (tmp_path / "ready").touch()
    assert list(imported(tmp_path / "wav.scp", tmp_path / "out", skip_bad=True).audio) == ["a", "b"]


@pytest.mark.parametrize("hop", [None, 0.5])
def test_a_supervision_in_several_windows_is_imported_once(tmp_path, hop):
    from lhotse import CutSet, Recording, SupervisionSegment

    cut = Recording.from_file(record(tmp_path / "talk.wav", 64000)).to_cut()
    spans = {"one": (0, 1.2), "two": (1.6, 0.3), "three": (1.9, 0.7)}
    cut.supervisions = [SupervisionSegment(text, "talk", *span, text=text) for text, span in spans.items()]
    CutSet.from_cuts([cut]).cut_into_windows(1, hop).to_file(tmp_path / "cuts.jsonl")
    data = imported(tmp_path / "cuts.jsonl", tmp_path / "out")
    found = [(data.text()[key][0], (each.start, round(each.duration(), 3))) for key, each in data.audio.items()]
    assert sorted(found) == sorted(spans.items())


def test_an_exported_csv_keeps_the_splits(corpus, tmp_path):
    data = imported(listed(corpus, "path,text,split\na.wav,x,test\nb.wav,y,train\n"), tmp_path / "all")
    again = imported(export_data(data, "csv", tmp_path / "export/all"), tmp_path / "out")
    assert table(again, "utt2split") == {"a": "test", "b": "train"}


def test_the_summary_names_what_was_used_and_ignored(corpus, tmp_path):
    listed(corpus, "path,text,channel,from\na.wav,I\u015f\u0131k,1,3\n", "metadata.csv")
    flags = ["--ignore-columns", "from", "--folder-splits", "false", "--normalize", "tr"]
    said = run("utils/import_data.py", *flags, corpus, tmp_path / "out").stdout
    assert "metadata.csv" in said and "path for the audio, text for the text" in said
    assert re.search(r"ignored +the columns channel, from; 2 files in .*b\.wav, c\.wav", said)
    assert DataDir(tmp_path / "out").text() == {"a": ["\u0131\u015f\u0131k"]}


def test_a_speakers_name_is_the_same_in_any_unicode_form(corpus, tmp_path):
    file = listed(corpus, "path,speaker,text\na.wav,Zo\xe9,x\nb.wav,Zoe\u0301,x\n")
    assert len(set(imported(file, tmp_path / "out").speakers().values())) == 1


def test_a_quoted_cell_of_a_tsv_may_span_lines(corpus, tmp_path):
    file = listed(corpus, 'path\ttext\na.wav\t"one\ntwo"\n', "list.tsv")
    assert by_file(imported(file, tmp_path / "out", skip_bad=True)) == {"a": "one two"}


def test_a_blank_split_is_named(corpus, tmp_path):
    with pytest.raises(EspressoError, match="line 3: the split is ''"):
        imported(listed(corpus, "path,text,split\na.wav,x,test\nb.wav,x,\n"), tmp_path / "out")


def test_metadata_is_found_at_any_depth(tmp_path):
    for name in ("train", "test"):
        listed(
            record(tmp_path / f"h/data/{name}/{name[1]}.wav").parent,
            f"file_name,text\n{name[1]}.wav,{name}\n",
            "metadata.csv",
        )
    data = imported(tmp_path / "h", tmp_path / "out")
    assert by_file(data) == by_file(data, "utt2split") == {"r": "train", "e": "test"}


def test_speakers_with_the_names_of_sets_need_a_flag(tmp_path):
    for name in ("anna", "ben", "val", "dev"):
        record(tmp_path / f"in/{name}/{name}.wav")
    with pytest.raises(EspressoError, match=r"(?s)dev, val may name .* anna, ben.*--folder-splits"):
        imported(tmp_path / "in", tmp_path / "out")
    data = imported(tmp_path / "in", tmp_path / "speakers", reading=Reading(folder_splits=False))
    assert len(set(data.speakers().values())) == 4 and not (data.path / "utt2split").exists()
    data = imported(tmp_path / "in", tmp_path / "sets", reading=Reading(folder_splits=True))
    assert list(table(data, "utt2split").values()) == ["dev", "dev"]


def test_an_empty_text_file_gives_a_warning(kaldi, tmp_path):
    (kaldi / "text").write_text("")
    with pytest.warns(match="transcripts are missing or empty"):
        imported(kaldi, tmp_path / "out")


def test_a_kaldi_dirs_paths_start_from_the_corpus_or_from_audio_dir(tmp_path):
    file = record(tmp_path / "corpus/WAVE/a.wav")
    for folder, audio_dir in (("corpus/train", None), ("lists", tmp_path / "corpus")):
        (tmp_path / folder).mkdir()
        listed(tmp_path / folder, "u WAVE/a.wav\n", "wav.scp")
        data = imported(tmp_path / folder, tmp_path / "out" / folder, reading=Reading(audio_dir=audio_dir))
        assert table(data, "wav.scp") == {"u": str(file)}


def test_a_kaldi_dirs_other_tables_are_carried(kaldi, tmp_path):
    extras = {"spk2age": "A 9\nB 8\nC 7\n", "spk2gender": "A f\nB m\nC f\n", "utt2lang": "A-1 en\nB-1 de\nC-1 fr\n"}
    for name, content in extras.items():
        listed(kaldi, content, name)
    data = imported(kaldi, tmp_path / "out")
    assert {name: (data.path / name).read_text() for name in extras} == extras


@pytest.mark.parametrize("root", ["{}", ".", "../my corpus"])
def test_a_fairseq_list_needs_no_sample_counts(corpus, tmp_path, root):
    file = listed(corpus, root.format(corpus) + "\na.wav\nb.wav\n", "train.tsv")
    assert imported(file, tmp_path / "out").durations() == {"a": 0.5, "b": 0.5}


def test_text_that_looks_like_a_formula_survives_a_csv(kaldi, tmp_path):
    (kaldi / "text").write_text("A-1 =1+1\nB-1 '=2\nC-1 'tis -3\n")
    data = imported(kaldi, tmp_path / "train")
    file = export_data(data, "csv", tmp_path / "export/train")
    with pytest.warns(match="digits"):
        assert ",=" not in file.read_text() and imported(file, tmp_path / "out", normalize=False).text() == data.text()


@pytest.mark.parametrize("other", ["BEN", "ben.", "\uff42en"])
def test_speakers_that_are_spelt_nearly_alike_are_one_person(corpus, tmp_path, other):
    data = imported(listed(corpus, f"path,speaker,text\na.wav,ben,x\nb.wav,{other},x\n"), tmp_path / "out")
    assert data.speakers() == {"a": "ben", "b": "ben"}


def test_a_compressed_file_is_imported_under_any_name(tmp_path):
    soundfile.write(tmp_path / "-a: b.MP3", noise(8000), 16000)
    assert list(imported(tmp_path / "-a: b.MP3", tmp_path / "out").durations().values()) == [0.5]


def test_a_number_with_one_reading_is_written_out_in_the_language(tmp_path):
    record(tmp_path / "corpus/a.wav").with_suffix(".txt").write_text("Sie hat 12 Hunde und 1 Katze.")
    with pytest.warns(UserWarning, match="1 transcripts have digits"):
        data = imported(tmp_path / "corpus", tmp_path / "data", language="de")
    assert list(data.text().values()) == [["sie", "hat", "zwölf", "hunde", "und", "1", "katze"]]
