"""Espresso's own checkpoints, and the posteriors that it dumped with them."""

import json
import runpy
import shlex
import sys

import numpy as np
import pytest
import torch
from support import ROOT, command, refusal, shell

from espresso_ext import cli, open_store
from espresso_ext.acoustic.espresso_data import JsonStore

DROP_IN, STEP, SOFTMAX = "steps/compat/dump_posteriors.py", "steps/dump_posteriors.py", "--apply-log-softmax"
CHUNKS = "--chunk-width {} --chunk-left-context {} --chunk-right-context {}".format
CASES = {
    "tdnn_a": ("tdnn_a", SOFTMAX),
    "tdnn_b": ("tdnn_b", SOFTMAX),
    "tdnn_a_raw": ("tdnn_a", ""),
    "tdnn_a_priorfile": ("tdnn_a", f"{SOFTMAX} --state-prior-file prior.vec"),
    "tdnn_a_chunked": ("tdnn_a", f"{SOFTMAX} {CHUNKS(30, 12, 12)}"),
    "tdnn_noprior": ("tdnn_noprior", ""),
    "tdnn_chunk": ("tdnn_chunk", f"{SOFTMAX} {CHUNKS(30, 10, 10)} --label-delay -3"),
    "tdnn_chunk_whole": ("tdnn_chunk", SOFTMAX),
    "tdnn_chunk_delay": ("tdnn_chunk", f"{SOFTMAX} --chunk-right-context 10 --label-delay -3"),
    **{name: (name, f"{SOFTMAX} --chunk-left-context 2") for name in ("lstm_layers", "lstm_single", "transformer")},
}
ESPRESSO = "data --cpu --task speech_recognition_hybrid --num-targets 34 --gen-subset test --max-source-positions 9999"


@pytest.fixture(autouse=True)
def in_the_reference_folder(reference, monkeypatch):
    monkeypatch.chdir(reference / "espresso")


@pytest.fixture
def dump(tmp_path, monkeypatch, capfdbinary):
    """Runs a script in this process, which spares importing torch each time. Gives its matrices and its log."""

    def run(script, arguments):
        monkeypatch.setattr(sys, "argv", [script, *shlex.split(arguments)])
        cli.run(runpy.run_path(str(ROOT / script))["main"])
        out, log = capfdbinary.readouterr()
        (tmp_path / "out.ark").write_bytes(out)
        return dict(open_store(tmp_path / "out.ark")) if out else {}, log.decode()

    return run


def expected(name):
    return dict(open_store(f"expected/{name}.ark"))


def assert_close(found, wanted):
    assert found.keys() == wanted.keys()
    for key in wanted:
        np.testing.assert_allclose(found[key], wanted[key], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("batches", ["--batch-size 1", "--batch-size 4", "--max-tokens 100", ""])
def test_the_drop_in_gives_espressos_posteriors(dump, name, batches):
    model, flags = CASES[name]
    found, log = dump(DROP_IN, f"{ESPRESSO} --path checkpoints/{model}.pt {flags} {batches}")
    assert_close(found, expected(name))
    assert "6 matrices for 669 frames" in log.splitlines()[-1] and "frames/s" in log


def test_our_step_takes_the_chunks_from_the_model_where_the_drop_in_warns(dump):
    assert_close(dump(STEP, "checkpoints/tdnn_chunk.pt data/test.json ark:-")[0], expected("tdnn_chunk"))
    assert_close(dump(STEP, "checkpoints/lstm_single.pt data/test_feats.ark ark:-")[0], expected("lstm_single"))
    log = dump(DROP_IN, f"data --path checkpoints/tdnn_chunk.pt {SOFTMAX} --num-targets 35")[1]
    assert "trained with --label-delay -3, but the command line has 0" in log and "--num-targets 34" in log
    assert "warning" not in dump(DROP_IN, f"{ESPRESSO} --path checkpoints/tdnn_chunk.pt {CASES['tdnn_chunk'][1]}")[1]


def test_the_shards_make_up_the_whole(dump):
    shards = [dump(DROP_IN, f"data --path checkpoints/tdnn_a.pt --num-shards 7 --shard-id {i}")[0] for i in range(7)]
    assert sum(map(len, shards)) == 6
    assert_close({key: matrix for shard in shards for key, matrix in shard.items()}, expected("tdnn_a_raw"))


def test_an_ensemble_averages_its_members_posteriors_and_priors(dump):
    priors = {
        name: torch.load(f"checkpoints/{name}.pt", weights_only=False)["model"]["state_prior"].numpy()
        for name in ("tdnn_a", "tdnn_b")
    }
    wanted = {
        key: np.log(sum(np.exp(expected(name)[key]) * prior for name, prior in priors.items()) / sum(priors.values()))
        for key in expected("tdnn_a")
    }
    assert_close(dump(DROP_IN, f"data --path checkpoints/tdnn_a.pt:checkpoints/tdnn_b.pt {SOFTMAX}")[0], wanted)
    assert "0.5005 rows a frame" in refusal(
        DROP_IN, "data", "--path", "checkpoints/tdnn_a.pt:checkpoints/lstm_single.pt"
    )


def test_chunks_keep_short_utterances_and_with_context_equal_the_whole(dump):
    """Only the ends differ, where a chunk repeats the last frame and a whole utterance is padded with zeros."""
    for width in (30, 150):
        found = dump(DROP_IN, f"data --path checkpoints/tdnn_a.pt {SOFTMAX} {CHUNKS(width, 30, 30)}")[0]
        assert_close(*({key: rows[5:-5] for key, rows in each.items()} for each in (found, expected("tdnn_a"))))
    assert "multiple of 3" in refusal(DROP_IN, "data", "--path", "checkpoints/tdnn_a.pt", "--chunk-width", 31)


def test_a_prior_is_floored_and_must_fit(dump, tmp_path):
    (prior := tmp_path / "prior.txt").write_text(f"[ 0 {'0.03 ' * 33}]\n")
    found, log = dump(DROP_IN, f"data --path checkpoints/tdnn_a.pt --state-prior-file {prior} --fp16 --cpu")
    assert all(np.isfinite(matrix).all() for matrix in found.values()) and "1 of the 34 pdfs" in log
    prior.write_text("[ 0.5 0.5 ]\n")
    message = refusal(STEP, "--state-prior-file", prior, "checkpoints/tdnn_a.pt", "data/test.json", "ark:-")
    assert "has 2 pdfs" in message and "has 34" in message


@pytest.mark.full
def test_a_checkpoints_settings_are_never_evaluated(tmp_path):
    stored = torch.load("checkpoints/tdnn_a.pt", weights_only=False)
    stored["cfg"]["model"].strides = f"open({str(tmp_path / 'ran')!r}, 'w')"
    torch.save(stored, tmp_path / "model.pt")
    assert "--strides is" in refusal(DROP_IN, "data", "--path", tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
    mended = command(
        DROP_IN, "data", "--path", tmp_path / "model.pt", "--model-overrides", "{'strides': '[1]*5+[3]', 'x': 1}"
    )
    assert "x in the overrides" in shell(f"{shlex.join(mended)} 2>&1 >/dev/null || true")


@pytest.mark.parametrize("method", [1, 2, 3, 5, 7])
def test_json_data_reads_every_compression(tmp_path, method):
    shell(
        f"copy-feats --compress --compression-method={method} ark:data/test_feats.ark "
        f"ark,scp:{tmp_path}/a.ark,{tmp_path}/a.scp"
    )
    shell("copy-feats scp:a.scp ark:plain.ark", cwd=tmp_path)
    places = dict(map(str.split, (tmp_path / "a.scp").read_text().splitlines()))
    (tmp_path / "test.json").write_text(json.dumps({key: {"feat": place} for key, place in places.items()}))
    assert_close(dict(JsonStore(tmp_path / "test.json")), dict(open_store(tmp_path / "plain.ark")))
