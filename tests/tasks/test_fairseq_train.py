"""Plain fairseq-train, with Espresso's names, flags and json data."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from support import ROOT, noise, run, shell

import espresso_ext.tasks  # noqa: F401
from espresso_ext import EspressoError, open_store
from espresso_ext.acoustic.espresso_data import JsonStore
from espresso_ext.acoustic.model import load_model

COMMON = f"""--user-dir {shlex.quote(str(ROOT / "espresso_ext"))} --task speech_recognition_hybrid
--num-targets 34 --cpu --criterion subsampled_cross_entropy_with_accuracy --optimizer adam --lr 0.01
--train-subset valid --max-tokens 9999
--max-source-positions 9999 --required-batch-size-multiple 1 --log-format json --no-epoch-checkpoints"""
TDNN = "--arch speech_tdnn_wsj --hidden-sizes 32 --num-layers 3 --kernel-sizes [3]*3 --dilations 1 --strides [1]*2+[3]"


@pytest.fixture(autouse=True)
def in_the_reference_folder(reference, monkeypatch):
    monkeypatch.chdir(reference / "espresso")


def train(folder, flags, data="data"):
    command = ["fairseq-train", data, *shlex.split(f"{COMMON} {flags}"), "--save-dir", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in re.findall(r"\| train \| (.*)", done.stdout)]


def set_up(flags, data="data"):
    """The task, model and criterion that fairseq-train would build."""
    args = options.parse_args_and_arch(options.get_training_parser(), [str(data), *shlex.split(f"{COMMON} {flags}")])
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    task.load_dataset("valid")
    return task, task.build_model(cfg.model), task.build_criterion(cfg.criterion)


@pytest.mark.full
def test_espressos_wsj_flags_train_a_model_that_can_be_dumped(tmp_path):
    np.savez(tmp_path / "cmvn.npz", mean=np.ones(24), std=np.full(24, 2))
    chunks = "--chunk-width 120 --chunk-left-context 12 --chunk-right-context 12 --label-delay -3"
    chunks += f" --global-cmvn-stats-path {tmp_path}/cmvn.npz"
    flags = f"""{TDNN} {chunks} --residual True --max-epoch 30 --num-workers 0 --initial-state-prior-file prior.vec
    --state-prior-update-interval 10 --state-prior-update-smoothing 0.5 --lr-scheduler reduce_lr_on_plateau_v2
    --lr-shrink 0.5 --lr-threshold 0.9 --start-reduce-lr-epoch 24 --final-lr-scale 0.1
    --specaugment-config "{{'time_warp_W': 0, 'freq_mask_N': 1, 'freq_mask_F': 2}}" """
    epochs = train(tmp_path, flags)
    assert float(epochs[-1]["train_loss"]) < 0.6 * float(epochs[0]["train_loss"])
    assert [float(each["train_lr"]) for each in epochs[22:]] == [0.01] * 3 + [0.005, 0.0025, 0.00125, 0.001, 0.001]

    file = tmp_path / "checkpoint_last.pt"
    prior, initial = load_model(file).state_prior, open("prior.vec", "rb").read()[-34 * 8 :]  # noqa: SIM115, PTH123
    assert prior.sum() == pytest.approx(1) and 0.01 < abs(prior - np.frombuffer(initial)).sum() < 1
    run("steps/dump_posteriors.py", file, "data/test.json", f"ark:{tmp_path}/own.ark")
    dumper = f"{ROOT}/steps/compat/dump_posteriors.py data --path {file} --apply-log-softmax {chunks}"
    shell(f"{dumper} | copy-matrix ark:- ark:{tmp_path}/drop-in.ark")
    assert (tmp_path / "own.ark").read_bytes() == (tmp_path / "drop-in.ark").read_bytes()


@pytest.mark.parametrize("name", ["tdnn_a", "tdnn_noprior", "lstm_layers", "lstm_single", "transformer"])
def test_fairseqs_model_takes_espressos_checkpoints(name):
    """With their own flags, as in fine-tuning."""
    stored = torch.load(f"checkpoints/{name}.pt", weights_only=False)
    task, _, _ = set_up(TDNN)
    model = task.build_model(stored["cfg"]["model"]).eval()
    model.load_state_dict(stored["model"], model_cfg=stored["cfg"]["model"])
    key, frames = next(iter(JsonStore(Path("data/test.json")).items()))
    scores = model(torch.tensor(frames)[None], torch.tensor([len(frames)]))[0].detach()
    scores = scores if model.state_prior is None else scores.log_softmax(1) - model.state_prior.log()
    np.testing.assert_allclose(scores, open_store(f"expected/{name}.ark")[key], atol=1e-4)


def test_a_subsampled_model_learns_every_third_label():
    task, model, criterion = set_up(TDNN)
    dataset = task.dataset("valid")
    sample = dataset.collater([dataset[i] for i in range(len(dataset))])
    loss, count, _ = criterion(model.eval(), sample)
    labels = [
        list(map(int, line.split()[1::3]))
        for line in shell("copy-int-vector ark:data/valid_ali.ark ark,t:-").splitlines()
    ]
    scores = model(**sample["net_input"]).log_softmax(2)
    assert count == sum(map(len, labels))
    assert loss.item() == pytest.approx(
        -sum(rows[range(len(each)), each].sum().item() for rows, each in zip(scores, labels, strict=True))
    )


def test_a_batch_in_parts_has_the_loss_of_the_whole():
    task, model, criterion = set_up(TDNN)
    dataset = task.dataset("valid")
    sample = dataset.collater([dataset[i] for i in range(len(dataset))])
    whole = task.valid_step(sample, model, criterion)[2]
    task._shrinking.too_large = 1  # As after running out of memory.
    assert task.valid_step(sample, model, criterion)[2] == pytest.approx(whole)


def test_each_epoch_draws_new_chunks_whose_labels_are_delayed():
    task, _, _ = set_up(f"{TDNN} --chunk-width 120 --chunk-left-context 6 --chunk-right-context 9 --label-delay -3")
    dataset, starts = task.dataset("valid"), set()
    assert len(dataset) == 4 and len(dataset[0][2]) == 120  # The first utterance is shorter than that.
    for epoch in range(1, 9):
        dataset.set_epoch(epoch)
        key, chunk, labels, _ = dataset[3]
        [start] = np.flatnonzero((dataset.data.inputs[key] == chunk[6 + 3].numpy()).all(1))
        assert len(chunk) == 135 and labels.tolist() == dataset.data.targets(key)[start : start + 120].tolist()
        starts.add(start)
    assert len(starts) > 5


@pytest.mark.full
def test_data_that_disagrees_is_refused_with_both_numbers(tmp_path):
    with pytest.raises(EspressoError, match=r"to 33 in .* --num-targets is 30|--num-targets is 30"):
        set_up(f"{TDNN} --num-targets 30")
    entries = json.loads(Path("data/valid.json").read_text())
    first, second, *_ = entries.values()
    first["alignment"] = second["alignment"]
    (tmp_path / "valid.json").write_text(json.dumps(entries))
    done = subprocess.run(["fairseq-train", tmp_path, *shlex.split(f"{COMMON} {TDNN}")], capture_output=True, text=True)
    assert done.returncode and re.search(r"98 frames in .* but 248", done.stderr) and "Traceback" not in done.stderr


@pytest.mark.parametrize("rate", [8000, 16000])
def test_waves_and_commands_give_kaldis_mfccs(tmp_path, rate):
    soundfile.write(wav := tmp_path / "a.wav", noise(5000), rate)
    (tmp_path / "test.json").write_text(json.dumps({"a": {"wave": str(wav)}, "b": {"command": f"cat {wav} |"}}))
    flags = f"--sample-frequency={rate} --dither=0 --use-energy=false --num-mel-bins=40 --num-ceps=40 --high-freq=-400"
    shell(f"echo a a.wav | compute-mfcc-feats {flags} scp:- ark:a.ark", cwd=tmp_path)
    for frames in JsonStore(tmp_path / "test.json").values():
        np.testing.assert_allclose(frames, open_store(tmp_path / "a.ark")["a"], atol=2e-3)
