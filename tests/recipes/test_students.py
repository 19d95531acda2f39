"""Distillation, and the data module under plain fairseq-train."""

import json
import re
import subprocess

import pytest
import torch
from support import ROOT, make_store, refusal, run

from espresso_ext import open_store

SMALL = ["--hidden-size", 32, "--num-layers", 2, "--epochs", 3, "--cmvn"]


@pytest.fixture(scope="module")
def fbank(exp):
    for name in ("train", "dev"):
        run("steps/dump_features.py", "--encoder", "fbank", exp.work / "data" / name, exp.work / "fbank" / name)
    run("utils/make_cuts.py", exp.work / "data/train", exp.work / "data/dev", exp.work / "fbank/cuts")
    return exp.work / "fbank"


def losses(text, name):
    return list(map(float, re.findall(rf'"train_{name}": "(\S+)"', text)))


@pytest.mark.full
@pytest.mark.parametrize(
    ("inputs", "flags"),
    [
        ("train", "--autocast --am lstm --subsampling 4 --codebook-loss joint --chunk-width 60 --chunk-left-context 8"),
        ("cuts/cuts_train.jsonl.gz", "--subsampling 2 --criterion lattice_free_mmi"),
    ],
)
def test_a_student_learns_its_objective_and_the_teachers_codes(exp, chain, fbank, tmp_path, inputs, flags):
    targets = exp.work / ("exp/chain/numerators" if "mmi" in flags else "exp/gmm/ali")
    sets = [fbank / inputs, targets / "train", fbank / "dev", targets / "dev"]
    run("steps/train_am.py", *SMALL, *flags.split(), "--teacher", exp.tokens / "train", *sets, tmp_path)
    log = (tmp_path / "log/train_am.1.log").read_text()
    assert all(losses(log, name)[-1] < losses(log, name)[0] - 0.2 for name in ("loss", "codebook_loss"))
    assert not any("codebook" in name for name in torch.load(tmp_path / "final.pt", weights_only=True)["weights"])


@pytest.mark.full
def test_a_teacher_of_other_audio_is_refused_with_both_lengths(exp, fbank, tmp_path):
    tokens = dict(open_store(exp.tokens / "train"))
    key = next(iter(tokens))
    make_store(tmp_path / "short", tokens | {key: tokens[key][:5]})
    sets = [fbank / "train", exp.gmm / "ali/train", fbank / "dev", exp.gmm / "ali/dev", tmp_path / "am"]
    message = refusal("steps/train_am.py", "--teacher", tmp_path / "short", *sets)
    assert f"{key} has {len(open_store(fbank / 'train')[key])} frames" in message and "but 5 frames" in message
    assert "holds no tokens" in refusal("steps/train_am.py", "--teacher", exp.feats / "train", *sets)
    assert "make_cuts.py" in refusal("steps/train_am.py", "--noise", fbank / "cuts/cuts_dev.jsonl.gz", *sets)


@pytest.mark.full
def test_fairseq_train_resumes_the_data_module_in_the_middle_of_an_epoch(exp, fbank, tmp_path):
    cuts = {"inputs": str(fbank / "cuts/cuts_dev.jsonl.gz"), "alignments": str(exp.gmm / "ali/dev")}
    extras = {"teacher": str(exp.tokens / "dev"), "noise": str(fbank / "cuts/cuts_train.jsonl.gz")}
    (tmp_path / "stores.json").write_text(json.dumps({"train": cuts | extras, "valid": cuts}))
    flags = """--task speech_recognition_hybrid --criterion subsampled_cross_entropy_with_accuracy_with_distillation
    --arch speech_tdnn --hidden-sizes 16 --optimizer adam --lr 0.01 --max-tokens 1000 --cpu --log-format json
    --num-workers 0 --no-epoch-checkpoints --loader-config {'concatenate_cuts':True,'gap':0.1,'duration_factor':2}"""

    def weights(folder, updates):
        own = ["--user-dir", ROOT / "espresso_ext", "--save-dir", tmp_path / folder, "--max-update", str(updates)]
        done = subprocess.run(["fairseq-train", tmp_path, *flags.split(), *own], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return torch.load(tmp_path / folder / "checkpoint_last.pt", weights_only=False)

    place = weights("broken", 3)["extra_state"]["train_iterator"]
    resumed, whole = weights("broken", 40), weights("whole", 40)
    assert place == {"epoch": 1, "iterations_in_epoch": 3} and whole["extra_state"]["train_iterator"]["epoch"] > 1
    torch.testing.assert_close([resumed["model"], resumed["criterion"]], [whole["model"], whole["criterion"]])


@pytest.mark.full
def test_posteriors_of_cuts_are_those_of_their_stored_features(exp, fbank, tmp_path):
    sets = [folder / name for name in ("train", "dev") for folder in (fbank, exp.gmm / "ali")]
    run("steps/train_am.py", *SMALL, "--epochs", 1, *sets, tmp_path / "am")
    for name, inputs in {"a": fbank / "dev", "b": fbank / "cuts/cuts_dev.jsonl.gz"}.items():
        run("steps/dump_posteriors.py", tmp_path / "am", inputs, f"ark:{tmp_path}/{name}.ark")
    torch.testing.assert_close(*(dict(open_store(tmp_path / f"{name}.ark")) for name in "ab"), atol=0.01, rtol=0)
