"""Audio of dev or test does not get into the training data, by whichever route it comes."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from inprocess import refusal_here, run_here
from shard_writers import WRITERS
from support import noise

from espresso_ext.data.datadir import DataDir, write_tables
from espresso_ext.data.held_out import copies
from espresso_ext.data.held_out.recordings import check_sets, held_out_copies
from espresso_ext.runtime.errors import EspressoError

RATE, SETS, SPLIT = 8000, ("train", "dev", "test"), "utils/split_data_dir.py"


def speech(seed, seconds=1.0):
    return (noise(round(seconds * RATE), seed) * 32768).astype(np.int16)


def save(file, samples):
    file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, samples, RATE)
    return file


def kaldi_dir(folder, files, text="a b", **tables):
    write_tables(folder, {"wav.scp": files, "text": dict.fromkeys(tables.get("segments", files), text)} | tables)
    return DataDir(folder)


def write_folders(corpus, sets):
    for row in (row for rows in sets.values() for row in rows):
        row["file"].with_suffix(".txt").write_text(row["text"])
    return corpus.with_name("audio")


def write_table(corpus, sets):
    lines = [f"{row['file']},{row['text']},{name}\n" for name, rows in sets.items() for row in rows]
    corpus.with_suffix(".csv").write_text("".join(["path,text,split\n", *lines]))
    return corpus.with_suffix(".csv")


def write_kaldi(corpus, sets):
    for name, rows in sets.items():
        kaldi_dir(corpus / name, {f"u{number}": row["file"] for number, row in enumerate(rows)})
    return corpus


def write_lhotse(corpus, sets):
    from lhotse import CutSet, Recording, SupervisionSegment

    corpus.mkdir()
    for name, rows in sets.items():
        cuts = [Recording.from_file(row["file"], row["id"]).to_cut() for row in rows]
        for cut, row in zip(cuts, rows, strict=True):
            cut.supervisions = [SupervisionSegment(row["id"], row["id"], 0, cut.duration, text=row["text"])]
        CutSet.from_cuts(cuts).to_file(corpus / f"cuts_{name}.jsonl.gz")
    return corpus


def write_annotated(corpus, sets):
    """Each set is one long recording, with a subtitle for each 2 s that does not quite fit its utterance."""
    for name, rows in sets.items():
        parts = [soundfile.read(row["file"], dtype="int16")[0] for row in rows]
        save(corpus / name / f"{name}.flac", np.concatenate([np.pad(x, (0, 2 * RATE - len(x))) for x in parts]))
        cues = (
            f"{number + 1}\n00:00:{2 * number:02d},0{len(name)}0 --> 00:00:{2 * number + 1:02d},900\n{row['text']}\n\n"
            for number, row in enumerate(rows)
        )
        (corpus / name / f"{name}.srt").write_text("".join(cues))
    return corpus


def sharded(kind):
    def write(corpus, sets):
        for name, rows in sets.items():
            WRITERS[kind](rows, corpus, 3, name)
        return corpus

    return write


LAYOUTS = {"folders": write_folders, "kaldi": write_kaldi}
SLOW_LAYOUTS = {"table": write_table, "annotated": write_annotated, "lhotse": write_lhotse} | {
    kind: sharded(kind) for kind in WRITERS
}


def has_samples(data_dir, samples):
    """Whether any utterance has the middle of these samples, by brute force."""
    middle = (samples[len(samples) // 2 :][:50] / np.float32(32768)).tobytes()
    return any(middle in audio.read(RATE).tobytes() for audio in DataDir(data_dir).audio.values())


@pytest.mark.parametrize("layout", [*LAYOUTS, *(pytest.param(name, marks=pytest.mark.full) for name in SLOW_LAYOUTS)])
@settings(max_examples=3)
@given(
    seed=st.integers(0, 1000),
    source=st.sampled_from(["test", "dev"]),
    suffix=st.sampled_from(["wav", "flac"]),
    padding=st.sampled_from([0, 1, 777]),
)
def test_a_planted_recording_is_in_no_training_data(layout, seed, source, suffix, padding):
    with tempfile.TemporaryDirectory() as scratch:
        work, planted = Path(scratch), speech(seed)
        audio = {name: [speech(seed + 10 * (place + 1) + i) for i in range(2)] for place, name in enumerate(SETS)}
        audio[source].append(planted)
        audio["train"].insert(seed % 3, np.pad(planted, padding))
        sets = {name: [] for name in SETS}
        for name in SETS:
            for number, samples in enumerate(audio[name]):
                file = save(work / f"audio/{name}/{name}{number}.{suffix if name == 'train' else 'wav'}", samples)
                sets[name].append(
                    {"id": file.stem, "file": file, "text": f"{name} {'a' * (number + 1)}", "speaker": name}
                )
        run_here("utils/import_data.py", (LAYOUTS | SLOW_LAYOUTS)[layout](work / "corpus", sets), work / "all")
        assert "train: left out 1, which left_out.txt lists" in run_here(SPLIT, work / "all", work)
        assert has_samples(work / source, planted) and not has_samples(work / "train", planted)
        assert len(DataDir(work / "train").audio) == 2
        check_sets(work, ["dev", "test"])


def test_a_random_split_does_not_part_two_copies(tmp_path):
    files = {f"u{number:02d}": save(tmp_path / f"{number}.wav", speech(number // 2, 0.3)) for number in range(20)}
    run_here(SPLIT, "--held-out", 0.2, kaldi_dir(tmp_path / "all", files).path, tmp_path)
    heard = [{int(key[1:]) // 2 for key in DataDir(tmp_path / name).audio} for name in SETS]
    assert sorted(number for each in heard for number in each) == list(range(10))


def test_kaldi_dirs_that_share_ids_and_paths_lose_them_in_train_and_dev(tmp_path):
    files = {key: save(tmp_path / f"{key}.wav", speech(number)) for number, key in enumerate("abc")}
    for name, keys in zip(SETS, ("abc", "bc", "c"), strict=True):
        kaldi_dir(tmp_path / "corpus" / name, {key: files[key] for key in keys})
    run_here("utils/import_data.py", tmp_path / "corpus", tmp_path / "all")
    run_here(SPLIT, tmp_path / "all", tmp_path)
    for name, key in zip(SETS, "abc", strict=True):
        assert [audio.source for audio in DataDir(tmp_path / name).audio.values()] == [str(files[key])]


def test_a_split_whose_train_is_all_held_out_is_refused(tmp_path):
    files = {name: save(tmp_path / f"{name}.wav", speech(name == "dev")) for name in SETS}
    data = kaldi_dir(tmp_path / "all", files, utt2split=dict(zip(SETS, SETS, strict=True)))
    assert "train has the audio of test in test" in refusal_here(SPLIT, data.path, tmp_path)


def test_sets_that_were_made_by_hand_are_refused_until_the_remedy_is_applied(tmp_path):
    for number, name in enumerate(SETS):
        kaldi_dir(
            tmp_path / name, {key: save(tmp_path / name / f"{key}.wav", speech(ord(key) + 9 * number)) for key in "ab"}
        )
    check_sets(tmp_path, ["dev", "test"])
    shutil.copy(tmp_path / "test/a.wav", tmp_path / "train/b.wav")
    with pytest.raises(EspressoError, match=r"train are held out too.* b has the audio of a in .*test") as refusal:
        check_sets(tmp_path, ["dev", "test"])
    (tmp_path / "noisy").symlink_to("test")
    with pytest.raises(EspressoError, match=r"train are held out too.* b has the audio of a in .*noisy"):
        check_sets(tmp_path, ["dev", "noisy"])
    script, *arguments = str(refusal.value).split("`")[1].split()
    run_here(f"utils/{script}", *arguments)
    check_sets(tmp_path, ["dev", "test"])
    assert list(DataDir(tmp_path / "train").audio) == ["a"]


@pytest.mark.parametrize("name", ["long.wav", "long.flac"])
def test_segments_that_overlap_are_copies_but_padding_and_other_channels_are_not(tmp_path, name):
    for file in {"long.wav", name}:
        save(tmp_path / file, np.column_stack([speech(0, 12), speech(1, 12)]))
    test = kaldi_dir(tmp_path / "test", {"r": tmp_path / "long.wav"}, segments={"t": "r 4 8 0"})
    spans = {"padded": "q 0 4.2 0", "inside": "q 5 5.5 0", "across": "q 6.5 12 0", "other": "q 4 8 1"}
    train = kaldi_dir(tmp_path / "train", {"q": tmp_path / name}, segments=spans)
    assert sorted(held_out_copies(train, [test])) == ["across", "inside"]


@pytest.mark.parametrize(
    ("name", "rate", "subtype"), [("a.wav", 22050, None), ("a.mp3", 16000, None), ("a.ogg", 16000, "OPUS")]
)
def test_a_copy_at_another_rate_and_volume_is_found_in_any_format(tmp_path, name, rate, subtype):
    test = kaldi_dir(tmp_path / "test", {"t": save(tmp_path / "t.wav", speech(0, 3))})
    soundfile.write(tmp_path / name, 0.5 * test.audio["t"].read(rate), rate, subtype)
    files = {"copy": tmp_path / name, "other": save(tmp_path / "other.wav", speech(1, 3))}
    assert list(held_out_copies(kaldi_dir(tmp_path / "train", files), [test])) == ["copy"]


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_different_tones_of_one_length_are_no_copies(tmp_path, subtype):
    files = {f"u{hertz}": tmp_path / f"{hertz}.wav" for hertz in range(200, 1000, 50)}
    for key, file in files.items():
        soundfile.write(file, 0.3 * np.sin(2 * np.pi * int(key[1:]) * np.arange(16000) / 16000), 16000, subtype)
    train, test = (kaldi_dir(tmp_path / SETS[half], dict(list(files.items())[half::2])) for half in range(2))
    assert not held_out_copies(train, [test])


def test_digital_silence_and_a_shared_id_are_no_copies(tmp_path):
    silent = {"quiet": save(tmp_path / "quiet.wav", np.zeros(RATE))}
    train, test = (
        kaldi_dir(tmp_path / name, silent | {"u": save(tmp_path / f"{name}.wav", np.pad(speech(len(name)), 3 * RATE))})
        for name in ("train", "test")
    )
    assert not held_out_copies(train, [test])


def test_speed_perturbed_copies_follow_their_original(tmp_path):
    files = {f"u{number}": save(tmp_path / f"{number}.wav", speech(number, 0.3)) for number in range(10)}
    data = kaldi_dir(tmp_path / "all", files, utt2spk=dict(zip(files, files, strict=True)))
    run_here("utils/perturb_speed.py", data.path, tmp_path / "sp")
    test = kaldi_dir(tmp_path / "one", {"u3": files["u3"]})
    assert sorted(held_out_copies(DataDir(tmp_path / "sp"), [test])) == ["sp0.9-u3", "sp1.1-u3", "u3"]
    assert "left out" not in run_here(SPLIT, tmp_path / "sp", tmp_path)
    assert [len(DataDir(tmp_path / name).audio) for name in SETS] == [24, 3, 3]


def test_of_a_large_corpus_only_the_utterances_that_resemble_each_other_are_decoded(tmp_path):
    """The commands leave a trace if they are run, and utt2dur makes the corpus large."""
    test = kaldi_dir(tmp_path / "test", {key: save(tmp_path / f"{key}.wav", speech(ord(key))) for key in "ab"})
    files = {
        "bytes": shutil.copy(tmp_path / "a.wav", tmp_path / "c.wav"),
        "flac": save(tmp_path / "b.flac", speech(98)),
    }
    files["long"] = f"touch {tmp_path}/decoded; cat {tmp_path}/a.wav |"
    train = kaldi_dir(tmp_path / "train", files, utt2dur={"bytes": 1, "flac": 1, "long": 3600 * copies._DECODED_HOURS})
    (train.path / "text").write_text("bytes other words\nflac a b\nlong a b\n")
    assert sorted(held_out_copies(train, [test])) == ["bytes", "flac"] and not (tmp_path / "decoded").exists()


def test_audio_that_could_not_be_read_is_compared_once_it_can(tmp_path):
    test = kaldi_dir(tmp_path / "test", {"a": save(tmp_path / "a.wav", speech(0))})
    train = kaldi_dir(tmp_path / "train", {"b": f"test -d {tmp_path}/mounted && cat {tmp_path}/a.wav |"})
    assert not held_out_copies(train, [test])
    (tmp_path / "mounted").mkdir()
    assert list(held_out_copies(train, [test])) == ["b"]


def cut_recordings(speaker):
    keys = {f"r{number}-{part}": (f"r{number}", part) for number in range(5) for part in range(4)}
    return {
        "wav.scp": {recording: f"{recording}.wav" for recording, _ in keys.values()},
        "segments": {key: f"{recording} {part} {part + 1}" for key, (recording, part) in keys.items()},
        "utt2spk": {key: speaker(*place) for key, place in keys.items()},
    } | {name: dict.fromkeys(keys, "1") for name in ("text", "utt2dur")}


@pytest.mark.parametrize(
    ("speaker", "how", "note"),
    [
        (lambda recording, part: f"reader-{recording}", "speaker", None),
        (lambda recording, part: recording, "recording", "Speakers may be shared between train and dev and test"),
        (lambda recording, part: f"{recording}-{part}", "recording", "Speakers may be shared"),
        (lambda recording, part: f"{recording}_{'AB'[part % 2]}", "the voices within each recording", "may be shared"),
        (
            lambda recording, part: ["Ann", "ann"][part % 2],
            "recording",
            "are shared between train and dev and test (Ann)",
        ),
    ],
)
def test_a_split_is_by_speaker_only_if_the_speakers_are_known(tmp_path, speaker, how, note):
    write_tables(tmp_path / "all", cut_recordings(speaker))
    printed = run_here(SPLIT, tmp_path / "all", tmp_path)
    assert f"chosen by {how}\n" in printed and (note in printed if note else "shared" not in printed)
