import shutil

import kaldi_native_io
import numpy as np
import pytest
import soundfile
from support import make_data_dir, noise, refusal, run, shell

from espresso_ext.data.audio import Audio
from espresso_ext.data.tables import write_table
from espresso_ext.kaldi import mfcc
from espresso_ext.kaldi.mfcc import Mfcc


def features(folder):
    shell("cat feats.*.scp | copy-feats scp:- ark:.all", cwd=folder)
    with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{folder}/.all") as reader:
        return {key: matrix.copy() for key, matrix in reader}


@pytest.mark.parametrize("samples", [16000, 16050, 16081, 31680, 40000])
def test_an_utterance_in_pieces_has_the_mfccs_of_the_whole(tmp_path, monkeypatch, samples):
    soundfile.write(tmp_path / "a.wav", noise(samples), 16000)
    found = []
    for job, piece_frames in enumerate((100, 10_000)):
        monkeypatch.setattr(mfcc, "_PIECE_FRAMES", piece_frames)
        frames, place = mfcc.compute_mfccs([Audio("u", str(tmp_path / "a.wav"))], 16000, tmp_path, job)["u"]
        write_table(tmp_path / "feats.1.scp", {"u": place})
        found.append(features(tmp_path)["u"])
        assert len(found[-1]) == frames == (samples - 400) // 160 + 1
    np.testing.assert_array_equal(*found)


def test_each_command_runs_once_though_its_segments_interleave_with_others(tmp_path):
    data = make_data_dir(tmp_path / "data", [48000] * 3)
    commands = {f"r{n}": f"echo r{n} >>{tmp_path}/runs; cat {data}/{n}.wav |" for n in range(3)}
    segments = {f"u{n:02d}": f"r{n % 3} {n // 3 / 10} {n // 3 / 10 + 0.1}" for n in range(90)}
    for name, table in {"wav.scp": commands, "segments": segments, "utt2spk": dict.fromkeys(segments, "s")}.items():
        write_table(data / name, table)
    run("steps/make_mfcc.py", "--nj", 2, data, tmp_path / "mfcc")
    assert sorted((tmp_path / "runs").read_text().split()) == list(commands)
    assert [key for part in Mfcc(tmp_path / "mfcc").parts for key in part] == list(segments)


def test_a_subset_gets_the_features_of_the_whole_set_and_other_audio_does_not(tmp_path):
    data = make_data_dir(tmp_path / "data", [8000, 100, 9000, 5000, 7000])
    run("steps/make_mfcc.py", "--nj", 2, data, tmp_path / "whole")
    few = shutil.copytree(data, tmp_path / "few")
    shell("sed -i /u02/d wav.scp utt2spk", cwd=few)
    run("steps/make_mfcc.py", "--nj", 3, "--subset-of", tmp_path / "whole", few, tmp_path / "part")
    whole, part = features(tmp_path / "whole"), features(tmp_path / "part")
    assert list(part) == ["u00", "u03", "u04"] and all(np.array_equal(part[key], whole[key]) for key in part)
    assert Mfcc(tmp_path / "part").lengths == {"u00": 48, "u01": 0, "u03": 29, "u04": 42}
    shell("sed -i s/3.wav/2.wav/ wav.scp", cwd=few)
    assert "no MFCCs of this audio" in refusal("steps/make_mfcc.py", "--subset-of", tmp_path / "whole", few, few / "m")
