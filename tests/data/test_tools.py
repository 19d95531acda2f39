"""The data dir tools, on the inputs with which they once lost files or kept stale ones."""

import csv
import shutil

import pytest
import soundfile
from inprocess import contents, refusal_here, run_here
from support import blobs, make_data_dir, make_store

from espresso_ext.data.datadir import DataDir, Utterance, read_tables, same_utterances, write_data_dir, write_tables
from espresso_ext.runtime.errors import EspressoError, EspressoWarning

SPLIT, SUBSET, EXPORT = "utils/split_data_dir.py", "utils/subset_data_dir.py", "utils/export_data.py"
LABELS = {
    "spk2age": {"u": "31"},
    "spk2gender": {"u": "f"},
    "utt2mood": {"u00": "calm", "u01": "very angry", "u02": "calm"},
    "reco2room": {"u00": "hall", "u01": "hall", "u02": "attic"},
}


@pytest.fixture
def data(tmp_path):
    return make_data_dir(tmp_path / "data", [800] * 10)


@pytest.fixture
def labelled(tmp_path):
    write_tables(folder := make_data_dir(tmp_path / "labelled", [1600, 3200, 4800]), LABELS)
    (folder / "utt2spk.bak").write_text("not a table\nnot at all")
    return folder


def test_a_split_with_only_a_train_set_leaves_other_dev_and_test_folders_alone(tmp_path):
    (two := make_data_dir(tmp_path / "two", [800] * 2)).joinpath("text").unlink()
    make_store(tmp_path / "proj/dev", {"u": blobs(3, 0)})
    (tmp_path / "proj/test/partial").mkdir(parents=True)
    for name in ("dev", "test"):
        (tmp_path / f"proj/{name}/notes").write_text("mine")
    before = contents(tmp_path / "proj")
    run_here(SPLIT, two, tmp_path / "proj")
    assert before.items() < contents(tmp_path / "proj").items()


@pytest.mark.parametrize("name", ["train", "test"])
def test_a_split_does_not_replace_or_remove_its_input(tmp_path, data, name):
    run_here(SPLIT, "--held-out", 0.3, data, sets := tmp_path / "sets")
    before = contents(sets)
    assert "from which it is made" in refusal_here(SPLIT, sets / name, sets)
    assert contents(sets) == before


def test_importing_a_set_and_splitting_it_over_itself_is_refused(tmp_path, data):
    run_here(SPLIT, data, sets := tmp_path / "sets")
    before = contents(sets / "train")
    run_here("utils/import_data.py", sets / "train", sets / "all")
    assert "from which it is made" in refusal_here(SPLIT, sets / "all", sets)
    assert contents(sets / "train") == before


def test_fewer_parts_remove_the_old_ones_but_not_the_users_files(tmp_path, data):
    run_here(SPLIT, "--per-utt", "--parts", 5, data, parts := tmp_path / "parts")
    (parts / "4/notes").write_text("mine")
    (parts / "5/text").write_text("u08 MINE\nu09 MINE\n")
    edited = contents(parts / "5")
    assert "parts/5 is left from an earlier run" in run_here(SPLIT, "--per-utt", "--parts", 2, data, parts)
    assert not (parts / "3").exists() and contents(parts / "4") == {"notes": b"mine"}
    assert contents(parts / "5") == edited and len(DataDir(parts / "2").audio) == 5


def test_an_edited_set_is_kept_and_followed(tmp_path, data):
    run_here(SPLIT, data, sets := tmp_path / "sets")
    run_here(SUBSET, "--utterances", 9, sets / "train", tmp_path / "sub")
    (sets / "train/text").write_text(edited := (sets / "train/text").read_text().replace(" A", " B"))
    assert "keeping your edits" in run_here(SPLIT, data, sets)
    run_here(SUBSET, "--utterances", 9, sets / "train", tmp_path / "sub")
    assert (sets / "train/text").read_text() == (tmp_path / "sub/text").read_text() == edited


def test_a_split_that_conflicts_with_an_edit_changes_none_of_its_sets(tmp_path, data):
    run_here(SPLIT, data, sets := tmp_path / "sets")
    (sets / "test/text").write_text((sets / "test/text").read_text().replace(" A", " B"))
    before = [read_tables(sets / name) for name in ("train", "dev", "test")]
    assert "you have edited" in refusal_here(SPLIT, "--held-out", 0.3, data, sets)
    assert [read_tables(sets / name) for name in ("train", "dev", "test")] == before


def test_a_corpus_is_prepared_again_around_the_users_edit(tmp_path):
    def prepare(corpus, word="A", segment=None):
        write_data_dir(tmp_path / "data", [Utterance("u", "s", tmp_path / corpus / "u.wav", [word], segment)])

    prepare("here", segment=("u", 0, 1))
    (tmp_path / "data/text").write_text("u MINE\n")
    with pytest.warns(EspressoWarning, match="keeping your edits"):
        prepare("moved")
    assert read_tables(tmp_path / "data") == {
        "text": {"u": "MINE"},
        "utt2spk": {"u": "s"},
        "wav.scp": {"u": f"{tmp_path}/moved/u.wav"},
    }
    with pytest.raises(EspressoError, match="you have edited"):
        prepare("moved", "B")


def test_every_table_survives_a_split_a_union_and_a_fix(tmp_path, labelled):
    run_here(SPLIT, labelled, sets := tmp_path / "sets")
    run_here("utils/combine_data_dirs.py", *sets.iterdir(), tmp_path / "all")
    assert read_tables(tmp_path / "all") == read_tables(labelled) and LABELS.items() < read_tables(labelled).items()
    (labelled / "text").write_text("u01 A\n")
    run_here("utils/fix_data_dir.py", labelled)
    kept = LABELS | {"utt2mood": {"u01": "very angry"}, "reco2room": {"u01": "hall"}}
    assert kept.items() < read_tables(labelled).items()


def test_a_subset_follows_its_other_tables(tmp_path, labelled):
    for gender in "fm":
        (labelled / "spk2gender").write_text(f"u {gender}\n")
        run_here(SUBSET, "--shortest", "--utterances", 1, labelled, tmp_path / "sub")
        kept = LABELS | {"spk2gender": {"u": gender}, "utt2mood": {"u00": "calm"}, "reco2room": {"u00": "hall"}}
        assert kept.items() < read_tables(tmp_path / "sub").items()


def test_every_tool_keeps_the_maps_that_split_the_wer(tmp_path, data):
    speakers = {f"u{i:02d}": f"s{i // 2}" for i in range(10)}
    ages = {f"s{i}": "child" if i < 2 else "young adult" for i in range(5)}
    rooms = {key: f"room{key[-1]}" for key in speakers}
    write_tables(data, {"utt2spk": speakers, "spk2age_group": ages, "utt2room": rooms})
    run_here("utils/import_data.py", data, tmp_path / "all")
    run_here(SPLIT, tmp_path / "all", tmp_path)
    run_here(SPLIT, "--parts", 2, tmp_path / "train", tmp_path / "parts")
    run_here("utils/combine_data_dirs.py", tmp_path / "dev", tmp_path / "parts/1", tmp_path / "both")
    run_here(SUBSET, "--utterances", 3, tmp_path / "both", tmp_path / "some")
    (fixed := shutil.copytree(data, tmp_path / "fixed")).joinpath("text").write_text("u00 A\nu09 A\n")
    run_here("utils/fix_data_dir.py", fixed)
    for name in ("all", "train", "dev", "test", "parts/1", "parts/2", "both", "some", "fixed"):
        tables = read_tables(tmp_path / name)
        assert tables["utt2room"] == {key: rooms[key] for key in tables["text"]}
        assert tables["spk2age_group"] == {speakers[key]: ages[speakers[key]] for key in tables["text"]}


def test_speed_perturbation_carries_the_labels_and_measures_the_durations_again(tmp_path, labelled):
    write_tables(labelled, {name: {"u00": 0.1, "u01": 0.2, "u02": 0.3} for name in ("utt2dur", "utt2num_frames")})
    assert "left out utt2num_frames" in run_here("utils/perturb_speed.py", "--speeds", "1,2", labelled, tmp_path / "sp")
    tables, copies = read_tables(tmp_path / "sp"), DataDir(tmp_path / "sp")
    assert tables["spk2age"] == {"u": "31", "sp2-u": "31"} and tables["utt2dur"]["sp2-u02"] == "0.1500"
    assert len(copies.audio) == 6 and copies.validate()
    for key, recording in copies.recording_of.items():
        assert tables["utt2mood"][key] == LABELS["utt2mood"][key[-3:]]
        assert tables["reco2room"][recording] == LABELS["reco2room"][key[-3:]]


def test_exported_segments_get_a_file_each_whatever_their_ids(tmp_path, data):
    for name in ("text", "utt2spk", "spk2utt"):
        (data / name).unlink()
    (data / "segments").write_text("a%2Fb u00 0 0.01\na/b u00 0 0.02\na_b u00 0 0.03\n")
    run_here(EXPORT, "--to", "csv", data, tmp_path / "out")
    rows = csv.DictReader((tmp_path / "out/data.csv").read_text().splitlines())
    assert {row["id"]: soundfile.info(row["path"]).frames for row in rows} == {"a%2Fb": 160, "a/b": 320, "a_b": 480}


def test_an_exported_formula_stays_text_and_imports_the_same(tmp_path):
    texts = ["=1+1", "+A", "-A", "@A", "'=A", "'TIS"]
    data = make_data_dir(tmp_path / "data", [800] * len(texts))
    write_tables(data, {"text": dict(zip(DataDir(data).audio, texts, strict=True))})
    run_here(EXPORT, "--to", "csv", data, tmp_path / "out")
    cells = [row["text"] for row in csv.DictReader((tmp_path / "out/data.csv").read_text().splitlines())]
    assert cells == ["'=1+1", "'+A", "'-A", "'@A", "''=A", "'TIS"]
    run_here("utils/import_data.py", "--normalize", "false", tmp_path / "out/data.csv", tmp_path / "back")
    assert DataDir(tmp_path / "back").text() == DataDir(data).text()


@pytest.mark.parametrize(("to", "name"), [("csv", "data.csv"), ("fairseq", "data.wrd")])
def test_an_export_replaces_its_own_files_but_not_the_users(tmp_path, data, to, name):
    run_here(EXPORT, "--to", to, data, out := tmp_path / "out")
    (data / "text").write_text((data / "text").read_text().replace(" A", " NEWER"))
    run_here(EXPORT, "--to", to, data, out)
    assert "NEWER" in (out / name).read_text()
    shutil.rmtree(out)
    out.mkdir()
    (out / name).write_text("mine")
    assert f"would overwrite {out / name}" in refusal_here(EXPORT, "--to", to, data, out)
    assert contents(out) == {name: b"mine"}


@pytest.mark.parametrize(
    ("these", "message"), [(["x"], "it lacks a, b; it also has x"), (["a"], "it lacks b; it shares a with it")]
)
def test_a_mismatch_shows_ids_of_both_sides(these, message):
    with pytest.raises(EspressoError, match=message):
        same_utterances(these, "one", ["a", "b"], "other")


def test_an_empty_text_file_is_named(data):
    (data / "text").write_text("".join(f"{key}\n" for key in DataDir(data).audio))
    assert "every transcript" in run_here("utils/validate_data_dir.py", data)
    (data / "text").write_text("")
    assert "text is empty" in refusal_here("utils/validate_data_dir.py", data)
