"""A recipe on a part of a real corpus, with real Kaldi, fairseq and pretrained weights."""

import json
import re
import shlex
import shutil
import subprocess
import time
from itertools import product

import numpy as np
import pytest
import soundfile
import soxr
import torch
from support import RECIPE, command, refusal, run, shell

from espresso_ext import open_store
from espresso_ext.data.datadir import DataDir


def test_the_last_line_is_kaldis_own_count_and_the_model_has_learnt(exp):
    shutil.copy(exp.work / "data/test/text", exp.work / "reference")
    shutil.copy(exp.model / "score/hyp.txt", exp.work / "hypotheses")
    expected = shell("compute-wer --text --mode=strict ark:reference ark:hypotheses", cwd=exp.work).splitlines()[0]
    assert exp.done.stdout.splitlines()[-1] == expected == (exp.model / "score/best_wer").read_text().strip()
    baseline, ours = map(float, re.findall(r"%WER (\S+)", exp.done.stdout))
    assert baseline < 31 and ours < 42  # They are near 24 and 34, and one error is 0.84.


def test_an_utterance_too_short_for_a_frame_is_followed_to_the_score(exp):
    assert exp.tokenized.stderr.count("too short for one frame, and kept with none: allison-click") == 6
    assert re.search(r"in train lack frames or an alignment: .*allison-click", exp.done.stderr)
    assert "allison-click (too short for one frame)" in exp.done.stderr
    assert len(re.findall("in test without a hypothesis, counted as deletions: .*allison-click", exp.done.stderr)) == 2
    assert "allison-click\n" in (exp.model / "score/hyp.txt").read_text()


def test_a_rerun_redoes_only_what_a_setting_shapes(exp):
    def redone(*options):
        printed = run(RECIPE, *exp.options, *options).stdout
        return [line.split(": ")[0].split("-auto/")[-1] for line in printed.splitlines() if line.endswith(" s)")]

    assert redone("--stage", 2, "--nj", 1) == []
    changed = redone("--stage", 3, "--stop-stage", 5, "--codebook-size", 20)
    assert changed == [f"kmeans-1x20/{name}" for name in ("quantizer", "tokens/train", "tokens/dev", "tokens/test")]


def test_posteriors_reach_kaldi_at_10_ms_without_fairseq(exp):
    code = "import runpy, sys; sys.modules['fairseq'] = None; del sys.argv[0]\n"
    code += "runpy.run_path(sys.argv[0], None, '__main__')"
    python, *dump = command("steps/dump_posteriors.py", exp.model / "final.pt", exp.tokens / "test", "ark:-")
    archive = shell(f"{shlex.join([python, '-c', code, *dump])} | copy-matrix ark:- ark,t:-")
    matrices = {key: np.loadtxt(rows.splitlines()) for key, rows in re.findall(r"(\S+) +\[([^\]]*)\]", archive)}
    lengths = open_store(exp.tokens / "test").lengths()
    assert {key: len(rows) for key, rows in matrices.items()} == {key: 2 * n for key, n in lengths.items() if n}
    prior = torch.load(exp.model / "final.pt", weights_only=True)["state_prior"].numpy()
    np.testing.assert_allclose(np.exp(np.concatenate(list(matrices.values()))) @ prior, 1, atol=1e-3)


def test_a_broken_pipe_is_one_error(exp):
    dump = shlex.join(command("steps/dump_posteriors.py", exp.model, exp.tokens / "test", "ark:-"))
    done = subprocess.run(["bash", "-o", "pipefail", "-c", f"{dump} | head -c 9 >/dev/null"], capture_output=True)
    assert done.returncode == 1 and done.stderr.count(b"error: broken pipe") == 1 and b"Error" not in done.stderr


def test_a_decoder_that_dies_fails_the_step_with_its_log(exp, tmp_path):
    graph = shutil.copytree(exp.gmm / "graph", tmp_path / "graph")
    (graph / "HCLG.fst").write_bytes(b"not a graph" * 9)
    message = refusal("steps/decode.py", graph, exp.model, exp.tokens / "test", tmp_path / "decode")
    assert "decode.1.log" in message and "HCLG.fst" in message and not (tmp_path / "decode/step.json").exists()


def test_inputs_and_graphs_that_the_model_was_not_trained_for_are_refused(exp, tmp_path):
    assert "Give tokens" in refusal("steps/decode.py", exp.gmm / "graph", exp.model, exp.feats / "test", tmp_path / "a")
    data = exp.work / "data"
    run("steps/make_graph.py", data / "lang", data / "dict/lm.arpa", exp.gmm / "mono", tmp_path / "mono")
    assert "another tree" in refusal(
        "steps/decode.py", tmp_path / "mono", exp.model, exp.tokens / "test", tmp_path / "b"
    )


@pytest.mark.full
def test_training_on_continuous_features_resumes_from_its_checkpoint(exp, tmp_path):
    stores = [folder / name for name in ("train", "dev") for folder in (exp.feats, exp.gmm / "ali")]
    arguments = ["steps/train_am.py", "--epochs", 8, *stores, tmp_path]
    with subprocess.Popen(command(*arguments)) as first:
        while first.poll() is None and not (tmp_path / "partial/checkpoints/checkpoint_last.pt").exists():
            time.sleep(0.05)
        first.terminate()
    assert first.returncode == 130 and not (tmp_path / "final.pt").exists()
    run(*arguments)
    log = (tmp_path / "log/train_am.1.log").read_text()
    assert "Loaded checkpoint" in log and "begin training epoch 1\n" not in log
    assert json.loads((tmp_path / "step.json").read_text())["result"]["dev_loss"] < 3.5


def test_scoring_objects_to_mixed_systems_and_to_tuning_on_test(exp, tmp_path):
    data, decoded = exp.work / "data", exp.model / "decode/test"
    mixed = [data / "dev", exp.gmm / "decode/dev", data / "test", decoded, tmp_path]
    assert "different models" in refusal("steps/score.py", *mixed)
    assert "tuned on test" in refusal("steps/score.py", data / "test", decoded, data / "test", decoded, tmp_path)


def test_the_same_speech_in_any_rate_and_format_gives_the_same_tokens(exp, tmp_path):
    speech = np.concatenate([each.read(16000) for each in list(DataDir(exp.work / "data/dev").audio.values())[:3]])
    speech = (0.5 * speech)[: len(speech) // 640 * 640 + 200]
    (tmp_path / "in").mkdir()
    for number, (rate, suffix) in enumerate(product((8000, 16000, 44100, 48000), ("wav", "flac", "mp3", "ogg"))):
        samples = soxr.resample(speech, 16000, rate)[:, None].repeat(1 + (number + number // 4) % 2, 1)
        # In 16 bits, the rounding noise would be all that there is above 4 kHz, and it differs from file to file.
        soundfile.write(tmp_path / f"in/{rate}_{suffix}.{suffix}", samples, rate, "PCM_24" if number % 4 < 2 else None)
    run("utils/import_data.py", tmp_path / "in", tmp_path / "data")
    run("steps/tokenize_audio.py", exp.model.with_name("quantizer"), tmp_path / "data", tmp_path / "tokens")
    tokens = open_store(tmp_path / "tokens")
    assert list(tokens.lengths().values()) == [(len(speech) - 400) // 320 + 1] * 16
    for key in ("16000_flac", "44100_wav", "44100_flac", "48000_wav", "48000_flac"):
        assert (tokens[key] == tokens["16000_wav"]).mean() >= 0.95, key


def test_a_run_from_a_later_stage_names_the_stage_that_a_change_has_outdated(exp, tmp_path):
    work = shutil.copytree(
        exp.work, tmp_path / "work", ignore=shutil.ignore_patterns("download", "checkpoints", "latest")
    )
    options = [*exp.options, "--work-dir", work, "--report", "false"]

    def outdated_by(file, change, stage, stop_stage=8):
        before = file.read_bytes()
        file.write_bytes(change(before))
        message = refusal(RECIPE, *options, "--stage", stage, "--stop-stage", stop_stage)
        file.write_bytes(before)
        assert file.name in message
        return int(re.search(r"give --stage (\d)", message)[1])

    assert outdated_by(work / "data/dict/lm.arpa", lambda text: text.replace(b"-1.", b"-2."), 7) == 2
    assert outdated_by(work / "data/train/text", lambda text: text.replace(b"THANK YOU", b"YOU"), 6) == 2
    first, second = (each.source for each in list(DataDir(work / "data/test").audio.values())[:2])
    other_audio = work / "data/test/wav.scp", lambda text: text.replace(first.encode(), second.encode())
    assert outdated_by(*other_audio, 4) == 2 and outdated_by(*other_audio, 4, stop_stage=5) == 3
    assert " s)" not in run(RECIPE, *options, "--stage", 7).stdout

    [quantizer] = work.glob("exp/*/kmeans-1x100/quantizer")
    run(
        "steps/train_quantizer.py",
        "--codebook-size",
        100,
        "--seed",
        1,
        quantizer.parent.with_name("feats") / "dev",
        quantizer,
    )
    assert "give --stage 5" in refusal(RECIPE, *options, "--stage", 6)


@pytest.mark.full
def test_another_beam_and_lm_reuse_the_model_and_keep_the_last_results(exp, tmp_path):
    work = shutil.copytree(exp.work, tmp_path / "work", ignore=shutil.ignore_patterns("download", "latest"))
    (tmp_path / "text").write_text("\n".join(map(" ".join, DataDir(work / "data/train").text().values())))
    run("steps/train_lm.py", "--order", 1, tmp_path / "text", work / "data/local/lexicon.txt", tmp_path / "lm")
    other = ["--work-dir", work, "--stage", 2, "--beam", 9, "--lm", tmp_path / "lm/lm.arpa"]
    lines = run(RECIPE, *exp.options, *other).stdout.splitlines()
    redone = [line.split(": ")[0] for line in lines if line.endswith(" s)")]
    assert len(redone) == 10 and all("lm-lm.arpa-" in folder for folder in redone)
    model = work / exp.model.relative_to(exp.work)
    assert (model / "score/best_wer").read_text().strip() == exp.done.stdout.splitlines()[-1] != lines[-1]
    [report] = model.glob("lm-*/beam9/score/report.json")
    [row] = (row for row in json.loads(report.read_text())["systems"] if row["is_focus"])
    assert row["kind"] == "tokens" and len(row["epochs"]) == 15 and "--beam 9" in row["command"]
