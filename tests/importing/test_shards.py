"""Reading Parquet, WebDataset and Shar, and importing them. tests/tokenizers/test_streaming.py tokenizes them."""

import gzip
import io
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from shard_writers import WRITERS, save_parquet, save_shar, save_webdataset
from support import noise

from espresso_ext import EspressoError
from espresso_ext.data.audio import Audio, Clip, HeldFile
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.importing.entries import Reading
from espresso_ext.importing.importer import ImportOptions, import_data
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.importing.shards.finding import find_shards


class Here:
    nj = 2

    def call(self, out, function, calls):
        return [function(*each) for each in calls]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wavs")
    rows = [{"id": f"s{n // 2}-{n}", "text": f"word {'abcdef'[n]}", "speaker": f"s{n // 2}"} for n in range(6)]
    for number, row in enumerate(rows):
        row["file"] = folder / f"{number}.wav"
        soundfile.write(row["file"], noise(800 + 160 * number, number), 16000)
    return rows


@pytest.fixture(scope="module")
def saved(rows, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in WRITERS}
    for kind, save in WRITERS.items():
        save(rows[:4], folders[kind], 2)
        save(rows[4:], folders[kind], 2, "test")
    return folders


def imported(source, out, skip_bad=False, **columns):
    import_data([source], Reading(columns), ImportOptions(None, False, skip_bad, None), out, Here())
    return DataDir(out)


def entries(source, **columns):
    dataset = Dataset.find([source], Reading(columns), False)
    dataset.files()
    return [entry for shard in dataset.shards for entry in dataset.entries(shard)]


def table(file, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return file


def tar_of(file, members):
    with tarfile.open(file, "w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_imports_to_the_same_data(kind, rows, saved, tmp_path):
    data = imported(saved[kind], tmp_path / "data")
    assert data.text() == {row["id"]: row["text"].split() for row in rows}
    assert data.speakers() == {row["id"]: row["speaker"] for row in rows}
    assert list(read_table(data.path / "utt2split", "id set").values()) == ["train"] * 4 + ["test"] * 2
    assert all(str(saved[kind]) in each for each in read_table(data.path / "utt2source", "id file").values())
    for row in rows:
        np.testing.assert_array_equal(data.audio[row["id"]].read(16000), soundfile.read(row["file"])[0])


def test_folders_globs_and_braces_find_the_same_shards(saved):
    folder = saved["webdataset"]
    train = sorted(folder.glob("train*"))
    assert find_shards([folder]) == sorted(folder.iterdir())
    for paths in (train, [folder / "train-*.tar"], [folder / "train-{000000..000001}.tar"], [folder / "**/tr*"]):
        assert find_shards(paths) == train
    with pytest.raises(EspressoError, match=r"train-000002\.tar is missing"):
        find_shards([folder / "train-{000000..000002}.tar"])
    shar = saved["shar"] / "train"
    for name in (".", "*", "recording.*.tar", "cuts.{000000..000001}.jsonl.gz"):
        assert find_shards([shar / name]) == sorted(shar.glob("cuts*"))


def test_an_archive_beside_recordings_or_their_table_is_not_the_corpus(rows, saved, tmp_path):
    for name in ("recordings", "listed"):
        shutil.copytree(saved["webdataset"], tmp_path / name)
    shutil.copy(rows[0]["file"], tmp_path / "recordings")
    (tmp_path / "listed/list.csv").write_text(f"path\n{rows[0]['file']}\n")
    for name in ("recordings", "listed"):
        assert list(imported(tmp_path / name, tmp_path / f"{name}-data").audio) == ["0"]


@pytest.mark.parametrize("form", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_clip_in_memory_reads_as_its_file_does(form, tmp_path):
    soundfile.write(file := tmp_path / "a", np.stack([noise(22050, 0), noise(22050, 1)], 1), 22050, format=form)
    content = file.read_bytes()
    clip = Clip("a", "nowhere", 0.25, 0.5, file=HeldFile(content))
    np.testing.assert_array_equal(clip.read(16000), Audio("a", str(file), 0.25, 0.5).read(16000))
    with pytest.raises(EspressoError, match="truncated"):
        Clip("a", "nowhere", file=HeldFile(content[: len(content) // 2])).read(16000)


def test_every_way_to_store_audio_in_parquet_is_read(rows, tmp_path):
    file, (samples, _) = rows[0]["file"], soundfile.read(rows[0]["file"])
    struct = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
    ways = [
        ({"speech": [None, file.read_bytes()]}, "a-000002"),
        ({"audio": [None, {"array": samples.tolist(), "sampling_rate": 16000, "path": "x/b.wav"}]}, "b"),
        ({"audio": pyarrow.array([None, {"path": str(file)}], struct)}, "0"),
        ({"file_name": [None, str(file)]}, "0"),
    ]
    for columns, name in ways:
        empty, entry = entries(table(tmp_path / "a.parquet", **columns))
        assert empty.problem == "its audio is empty" and entry.audio.utterance == name
        np.testing.assert_array_equal(entry.audio.read(16000), samples)


def test_columns_are_found_by_name_or_by_flag(rows, tmp_path):
    import datasets

    columns = {"ID": ["a b"], "clip": [rows[0]["file"].read_bytes()], "Sentence": ["one"], "said": ["two"]}
    columns |= {"begin_time": [0.01], "end_time": [0.03], "speaker": ["ann"], "split": ["validation"]}
    dataset = datasets.Dataset.from_dict(columns).cast_column("speaker", datasets.ClassLabel(names=["bo", "ann"]))
    dataset.to_parquet(file := tmp_path / "a.parquet")
    [entry] = entries(file)
    assert (entry.audio.utterance, entry.text, entry.speaker, entry.split) == ("a_b", "one", "ann", "dev")
    assert entry.audio.duration() == 0.05  # The clip is already cut, as GigaSpeech's are.
    [entry] = entries(file, text="said", start="begin_time", end="end_time", id="position")
    assert (entry.audio.utterance, entry.text, entry.audio.duration()) == ("a-000001", "two", 0.02)
    with pytest.raises(EspressoError, match=r"no column words\. It has ID, clip, Sentence"):
        entries(file, text="words")
    with pytest.raises(EspressoError, match=r"the text could be in column text \('a'\) or sentence \('b'\)"):
        entries(table(file, audio=[b""], text=["a"], sentence=["b"]))


def test_a_tar_made_by_hand_is_read(rows, tmp_path):
    wav = rows[0]["file"].read_bytes()
    members = [("./x/._a.wav", b"?"), ("./x/a.WAV", wav), ("./x/a.txt", "\ufeffé\r\n".encode())]
    members += [("./x/a.speaker.txt", b"ann"), ("b.json", b"{"), ("b.wav", wav), ("c.txt", b"only text")]
    good, unreadable, silent = entries(tar_of(tmp_path / "a.tar", members))
    assert (good.audio.utterance, good.text, good.speaker) == ("x_a", "é", "ann")
    assert "b.json cannot be read" in unreadable.problem and "c has no audio" in silent.problem


def test_each_supervision_of_a_shar_cut_is_an_utterance(rows, tmp_path):
    from lhotse import CutSet, Recording, SupervisionSegment

    cut = Recording.from_file(rows[5]["file"], "talk.1").to_cut()
    cut.supervisions = [SupervisionSegment(f"u{n}", "talk.1", 0.05 * n, 0.04, text="a") for n in range(2)]
    cut.custom = {"split": "test"}
    (tmp_path / "shar").mkdir()
    CutSet.from_cuts([cut]).to_shar(tmp_path / "shar", {"recording": "wav"})
    data = imported(tmp_path / "shar", tmp_path / "data")
    np.testing.assert_array_equal(data.audio["u1"].read(16000), soundfile.read(rows[5]["file"])[0][800:1440])
    assert (data.path / "utt2split").read_text() == "u0 test\nu1 test\n" and len(list(data.path.glob("audio/*/*"))) == 1


@pytest.fixture(scope="module")
def whole_files(rows, saved, tmp_path_factory):
    zipped = save_webdataset(rows, tmp_path_factory.mktemp("zipped"), 6, suffix="tar.gz")
    patterns = [(saved["parquet"], "test*"), (saved["webdataset"], "test*"), (zipped, "*"), (saved["shar"], "test/*")]
    return [file for folder, pattern in patterns for file in sorted(folder.glob(pattern))]


@given(st.integers(0, 4), st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_shard_that_is_cut_anywhere_is_refused_or_has_lost_nothing(whole_files, which, share, at_a_block):
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(shutil.copytree(whole_files[which].parent, f"{scratch}/copy"), whole_files[which].name)
        size = int(share * file.stat().st_size)
        file.write_bytes(file.read_bytes()[: size - size % 512 * at_a_block])
        try:
            found = entries(file)
        except EspressoError as error:
            assert file.name in str(error)
        else:
            assert file.suffix == ".tar" and not any(entry.problem for entry in found)
            assert len(found) == len(entries(whole_files[which]))


def test_a_tar_that_tarfile_would_end_early_is_refused(saved, tmp_path):
    content = (saved["webdataset"] / "test-000000.tar").read_bytes()
    with tarfile.open(saved["webdataset"] / "test-000000.tar") as tar:
        second = tar.getmembers()[3].offset
    (tmp_path / "header.tar").write_bytes(content[:second] + b"x" * 512 + content[second + 512 :])
    (tmp_path / "short.tar.gz").write_bytes(gzip.compress(content[:second]))
    (tmp_path / "joined.tar").write_bytes(content * 2)
    for file in tmp_path.iterdir():
        with pytest.raises(EspressoError, match=f"{file.name} is truncated or damaged"):
            entries(file)


def test_missing_audio_and_repeated_ids_are_named(rows, tmp_path):
    for file in (table(tmp_path / "a.parquet", text=["a"]), tar_of(tmp_path / "a.tar", [("a.txt", b"a")])):
        with pytest.raises(EspressoError, match=r"no column for the audio\. It has .*t\.\nGive --audio-column"):
            entries(file)
    save_parquet([*rows[:2], rows[0]], tmp_path / "twice", 2)
    with pytest.raises(EspressoError, match=r"s0-0 is repeated: it is in .*00000-of.*row 1, and again in .*00001-of"):
        imported(tmp_path / "twice", tmp_path / "data")
    assert len(imported(tmp_path / "twice", tmp_path / "data", id="position").audio) == 3
    with pytest.raises(EspressoError, match=r"a\.wav is there twice"):
        entries(tar_of(tmp_path / "a.tar", [("a.wav", b"")] * 2))
    shar = save_shar(rows[:1], tmp_path, 1) / "train"
    (shar / "recording.000000.tar").unlink()
    with pytest.raises(EspressoError, match=r"recording\.000000\.tar is missing"):
        entries(shar)


def test_the_importer_lists_a_broken_clip_or_skips_it(rows, tmp_path):
    file = table(tmp_path / "a.parquet", id=["a", "b"], audio=[rows[0]["file"].read_bytes(), b"no audio"])
    with pytest.raises(EspressoError, match=r"a\.parquet, row 2: .* not audio"):
        imported(file, tmp_path / "data")
    assert list(imported(file, tmp_path / "data", skip_bad=True).audio) == ["a"]


def test_a_range_of_too_many_shards_is_refused_before_it_is_expanded(tmp_path):
    with pytest.raises(EspressoError, match="a range of 1,000,000,000 shards"):
        find_shards([tmp_path / "x-{000000000..999999999}.tar"])


def test_data_among_the_shards_is_not_ignored(rows, saved):
    with pytest.raises(EspressoError, match="these are not shards"):
        find_shards([saved["parquet"], rows[0]["file"].parent])


def test_parquets_nested_and_unusual_types_are_read(rows, tmp_path):
    wav, moment = rows[0]["file"].read_bytes(), pyarrow.timestamp("ns", "UTC")
    columns = {"audio": [[{"bytes": wav, "path": "a.wav"}], [{"bytes": wav, "path": "b.wav"}] * 2]}
    columns |= {"words": [[{"word": "one", "start": 0.0}, {"word": "two", "start": 0.1}]] * 2, "speaker": [b"ann"] * 2}
    columns |= {"made": pyarrow.array([1, 2], moment), "took": pyarrow.array([1, 2], pyarrow.duration("ns"))}
    columns["edits"] = pyarrow.array([[{"at": 1}]] * 2, pyarrow.list_(pyarrow.struct({"at": moment})))
    one, two = entries(table(tmp_path / "a.parquet", **columns))
    assert (one.audio.utterance, one.text, one.speaker, one.audio.duration()) == ("a", "one two", "ann", 0.05)
    assert "a list of 2 recordings" in two.problem


@pytest.mark.parametrize("shape", [lambda x: x, lambda x: np.stack([x, x]), lambda x: np.stack([x, x], 1)])
def test_an_array_of_int16_is_read_at_its_scale_and_needs_a_rate(rows, tmp_path, shape):
    samples = shape(soundfile.read(rows[0]["file"], dtype="int16")[0])
    kind = pyarrow.list_(pyarrow.int16() if samples.ndim == 1 else pyarrow.list_(pyarrow.int16()))
    cells = [{"array": samples.tolist(), "sampling_rate": rate} for rate in (16000, None)]
    audio = pyarrow.array(cells, pyarrow.struct({"array": kind, "sampling_rate": pyarrow.int64()}))
    entry, without_rate = entries(table(tmp_path / "a.parquet", audio=audio))
    np.testing.assert_allclose(entry.audio.read(16000), soundfile.read(rows[0]["file"])[0], atol=1e-6)
    assert "no sampling_rate" in without_rate.problem


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_int16_values_in_an_array_of_another_type_are_refused(rows, tmp_path, dtype):
    samples = soundfile.read(rows[0]["file"], dtype="int16")[0].astype(dtype)
    file = table(tmp_path / "a.parquet", audio=[{"array": samples, "sampling_rate": 16000}])
    with pytest.raises(EspressoError, match=r"row 1: .*samples.*(int16|16.bit)"):
        imported(file, tmp_path / "data")


def test_starts_without_ends_are_refused_in_parquet_too(rows, tmp_path):
    with pytest.raises(EspressoError, match="row 1 has a start but no end"):
        entries(table(tmp_path / "a.parquet", path=[str(rows[0]["file"])] * 2, start=[0, 0.02]))


def test_a_shar_that_has_one_unnumbered_shard_is_read(rows, tmp_path):
    folder = save_shar(rows, tmp_path, None) / "train"
    for source in (folder, folder / "recording.tar", folder / "cuts.jsonl.gz"):
        found = [(each.audio.utterance, each.text, each.speaker) for each in entries(source)]
        assert found == [(row["id"], row["text"], row["speaker"]) for row in rows]
    (folder / "cuts.jsonl.gz").unlink()
    with pytest.raises(EspressoError, match=r"has no cuts\.jsonl\.gz beside it"):
        entries(folder)


def test_a_supervision_that_a_shar_cut_holds_only_part_of_is_a_problem(rows, tmp_path):
    from lhotse import CutSet, Recording, SupervisionSegment

    soundfile.write(tmp_path / "talk.wav", noise(32000), 16000)
    cut = Recording.from_file(tmp_path / "talk.wav").to_cut()
    cut.supervisions = [SupervisionSegment(f"u{n}", "talk", 0.7 * n, 0.6, text="a") for n in range(2)]
    (tmp_path / "shar").mkdir()
    CutSet.from_cuts([cut]).cut_into_windows(1).to_shar(tmp_path / "shar", {"recording": "wav"})
    whole, *halves = entries(tmp_path / "shar")
    assert whole.audio.duration() == 0.6 and ["u1 crosses the edge" in each.problem for each in halves] == [True] * 2


@given(st.randoms(use_true_random=False), st.booleans())
def test_a_tars_files_are_paired_by_name_in_any_order(rows, random, is_zipped):
    names = ["take", "take.2", "take.2.b", "v1.0/x.1", "v1.0/x.2", "other"]
    members = [(f"{name}.txt", name.encode()) for name in names]
    members += [(f"{name}.wav", row["file"].read_bytes()) for name, row in zip(names, rows, strict=True)]
    random.shuffle(members)
    with tempfile.TemporaryDirectory() as scratch:
        file = tar_of(Path(scratch, "a.tar"), members)
        if is_zipped:
            file.write_bytes(gzip.compress(file.read_bytes(), 1))
        found = {each.audio.utterance: (each.text, each.audio.header()[0]) for each in entries(file)}
    assert found == {name.replace("/", "_"): (name, 800 + 160 * number) for number, name in enumerate(names)}


def test_a_dotted_suffix_is_a_column_where_the_sample_has_a_plain_one(rows, tmp_path):
    left, right = (row["file"].read_bytes() for row in rows[:2])
    file = tar_of(tmp_path / "a.tar", [("a.left.wav", left), ("a.right.wav", right), ("a.txt", b"yes")])
    with pytest.raises(EspressoError, match=r"could be in column left\.wav .* or right\.wav"):
        entries(file)
    [entry] = entries(file, audio="right.wav")
    assert (entry.audio.utterance, entry.text, entry.audio.header()[0]) == ("a", "yes", 960)
    [entry] = entries(tar_of(file, [("a.wav", left), ("a.wav.txt", b"yes")]))
    assert (entry.audio.utterance, entry.text) == ("a", "yes")


def test_a_shards_rows_have_the_same_positions_with_or_without_its_neighbours(rows, tmp_path):
    for name in ("train", "test"):
        (tmp_path / name).mkdir()
        table(tmp_path / name / "0.parquet", audio=[rows[0]["file"].read_bytes()])
    assert entries(tmp_path / "test")[0].audio.utterance == entries(tmp_path)[0].audio.utterance == "test-0-000001"
