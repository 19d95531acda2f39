"""`fit_quantizer`, `save`, and the table of kinds."""

import pickle
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CENTRES, ROOT, blobs, make_store, noise, shell

from espresso_ext import EspressoError, Tokenizer, load_quantizer, quantizers
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.quantizers import fitting, kinds, tokens
from espresso_ext.quantizers.base import quantizer_class
from espresso_ext.quantizers.fitting import fit_quantizer
from espresso_ext.quantizers.kinds import KINDS, check_sizes
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoWarning

ARRAYS = [blobs(count, seed) for seed, count in enumerate([300, 0, 1200, 7])]
SMALL = {"kmeans": {}, "mvq": {"num_codebooks": 2}, "repcodec": {"steps": 2, "width": 8}}


def test_a_padded_batch_trains_as_its_utterances_do():
    batch = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, ARRAYS)), batch_first=True)
    padded, plain = (fit_quantizer(each, codebook_size=12).arrays["codebooks"] for each in (batch, ARRAYS))
    np.testing.assert_array_equal(padded, plain)


def reused_buffer():
    buffer = np.empty((2000, 16), np.float32)
    for array in ARRAYS:
        buffer[: len(array)] = array
        yield buffer[: len(array)]


def test_every_form_of_the_same_frames_gives_the_same_clusters(tmp_path):
    store = make_store(tmp_path / "feats", {f"u{i}": array for i, array in enumerate(ARRAYS)})
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in ARRAYS]
    forms = [ARRAYS, reused_buffer(), dict(enumerate(ARRAYS)), tensors, np.concatenate(ARRAYS), store, str(store.path)]
    first, *others = (fit_quantizer(form, "kmeans", codebook_size=12).arrays["codebooks"][0] for form in forms)
    assert np.linalg.norm(CENTRES[:, None] - first, axis=2).min(1).max() < 0.7
    assert all(np.array_equal(first, other) for other in others)
    np.testing.assert_array_equal(ARRAYS[0], blobs(300, 0))


@pytest.mark.parametrize("kind", SMALL)
def test_a_quantizer_is_the_same_after_saving_or_pickling_and_prints_nothing(tmp_path, capfd, kind):
    quantizer = fit_quantizer(ARRAYS, kind, codebook_size=8, frame_shift=0.01, **SMALL[kind])
    expected = quantizer.encode(ARRAYS[0])
    quantizer.save(tmp_path / "q")
    for copy in (load_quantizer(tmp_path / "q"), pickle.loads(pickle.dumps(quantizer))):
        np.testing.assert_array_equal(copy.encode(ARRAYS[0]), expected)
        assert (copy.codebook_size, copy.num_codebooks, copy.frame_shift) == (8, expected.shape[1], 0.01)
        assert repr(copy) == repr(quantizer) and "codebook_size=8, dim=16, frame_shift=0.01" in repr(copy)
    assert capfd.readouterr() == ("", "")


def test_the_callers_autograd_and_autocast_modes_do_not_affect_training():
    expected = fit_quantizer(ARRAYS, "repcodec", codebook_size=8, **SMALL["repcodec"]).arrays
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        found = fit_quantizer(ARRAYS, "repcodec", codebook_size=8, **SMALL["repcodec"]).arrays
    assert all(np.array_equal(found[name], array) for name, array in expected.items())


def test_a_trainers_own_autocast_sees_its_weights_change(monkeypatch):
    def first_guess(x, *_):
        weight, products = torch.ones(1, 1, requires_grad=True), []
        for _ in range(2):
            with torch.autocast("cpu", torch.bfloat16):
                products.append(torch.nn.functional.linear(torch.ones(1), weight).item())
            weight.data += 1
        assert products == [1, 2]
        return torch.zeros(16, x.shape[1]), torch.full([16], 7.0)

    monkeypatch.setattr("espresso_ext.quantizers.mvq.first_guess", first_guess)
    assert set(fit_quantizer(ARRAYS, "mvq", codebook_size=8, **SMALL["mvq"]).arrays["guess_bias"]) == {7}


def test_saving_replaces_only_an_earlier_saved_quantizer(tmp_path):
    for size in (4, 5):
        (quantizer := fit_quantizer(ARRAYS, codebook_size=size)).save(tmp_path / "q")
    assert load_quantizer(tmp_path / "q").codebook_size == 5
    (tmp_path / "quantizer.json").write_text("mine")
    with pytest.raises(EspressoError, match="did not write"):
        quantizer.save(tmp_path)
    assert (tmp_path / "quantizer.json").read_text() == "mine"


def test_a_tokenizer_needs_the_encoder_named_only_if_the_quantizer_was_fitted_on_arrays(tmp_path, tiny_encoder):
    spec, frames = Checkpoint.open(str(tiny_encoder)).spec(2), noise(500 * 48).reshape(500, 48)
    store = make_store(tmp_path / "feats", {"a": frames}, {"spec": spec.to_dict()})
    fit_quantizer(store, codebook_size=9).save(tmp_path / "of store")
    fit_quantizer([frames], codebook_size=9).save(tmp_path / "of arrays")
    assert SavedQuantizer(tmp_path / "of store").features == spec
    with pytest.raises(EspressoError, match="encoder"):
        Tokenizer.load(tmp_path / "of arrays")
    with pytest.warns(EspressoWarning, match="dimension"):
        named = Tokenizer.load(tmp_path / "of arrays", encoder=tiny_encoder, layer=2)
    np.testing.assert_array_equal(named(noise(8000), 16000), Tokenizer.load(tmp_path / "of store")(noise(8000), 16000))


@given(st.lists(st.integers(0, 2500), max_size=8), st.integers(1, 6000))
def test_a_stream_is_sampled_in_bounded_memory_without_repeats(lengths, limit):
    frames = np.arange(sum(lengths), dtype=np.float32)[:, None]
    runs = fitting._sample_stream(np.split(frames, np.cumsum(lengths, dtype=int)), limit, 0)
    kept = [value for run in runs for value in run[:, 0]]
    assert kept == sorted(set(kept)) and min(limit, len(frames)) <= len(kept) < limit + fitting._RUN_FRAMES


def test_the_sample_of_a_stream_covers_all_of_it():
    runs = fitting._sample_stream((np.full((1, 1), number) for number in range(4000)), 400, 0)
    assert np.histogram(np.concatenate(runs), 4, (0, 4000))[0] == pytest.approx([100] * 4, abs=30)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([], {}, "no arrays"),
        ([np.zeros((0, 3))], {}, "has 0 frames, too few for 500 codes"),
        ([np.zeros(5)], {}, r"array 0 is float64 of shape \(5,\)"),
        (None, {}, "array 0 is object"),
        ([[[1, 2], [3]]], {}, "does not form one array"),
        (
            {"a": np.zeros((9, 3)), "b": np.zeros((3, 9))},
            {},
            r"array b is float64 of shape \(3, 9\).\nGive .* \[T, 3\]",
        ),
        ([ARRAYS[0], np.full((1, 16), np.inf)], {}, "array 1 holds NaN or infinity"),
        (ARRAYS, {"kind": "vq"}, "no vq quantizer"),
        (ARRAYS, {"codebook_size": 2.5}, "whole number"),
        (ARRAYS, {"codebook_size": -1}, "at least 1"),
        (ARRAYS, {"device": "gpu"}, "not a device"),
        (ARRAYS, {"seed": -1}, "--seed -1"),
        (ARRAYS, {"max_memory": 0}, "--max-memory 0"),
        (ARRAYS, {"frame_shift": float("nan")}, "--frame-shift nan"),
        (ARRAYS, {"steps": 5}, "train a repcodec quantizer"),
        (ARRAYS, {"clusters": 5}, "--clusters is not an option of kmeans"),
        (ARRAYS, {"layout": "tree"}, "residual, product"),
        (ARRAYS, {"kind": "repcodec", "width": 10**6}, "at most 8192"),
    ],
)
def test_what_cannot_be_fitted_is_refused(arrays, options, message):
    with pytest.raises(EspressoError, match=message):
        fit_quantizer(arrays, **options)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("lr: .nan", "lr must be"),
        ("batch_size: 0", "batch_size must be"),
        ("batch_length: 100000", "at most 1048576 frames"),
        ("betas: [0.9, 1.5]", "betas must be"),
        ("lr: 1000000", "has diverged"),
    ],
)
def test_a_repcodec_config_that_cannot_train_is_refused(tmp_path, setting, message):
    (tmp_path / "c.yaml").write_text(f"model_params: {{input_channels: 16, output_channels: 16}}\n{setting}")
    with pytest.raises(EspressoError, match=message):
        fit_quantizer(ARRAYS, "repcodec", codebook_size=8, config=tmp_path / "c.yaml", steps=4, width=8)


def test_the_docs_new_kind_takes_one_file_and_one_table_entry(tmp_path, monkeypatch, capsys):
    section = (ROOT / "docs/architecture.md").read_text().partition("## Adding a quantizer")[2]
    module, entry = re.findall(r"(?s)```\w+\n(.*?)```", section)[:2]
    (tmp_path / "sampled.py").write_text(module)
    monkeypatch.setattr(quantizers, "__path__", [*quantizers.__path__, str(tmp_path)])
    [(name, kind)] = eval("{" + "".join(re.findall(r"(?m)^\+(.*)", entry)) + "}", vars(kinds)).items()
    monkeypatch.setitem(KINDS, name, kind)
    fit_quantizer(ARRAYS, name, codebook_size=30, shrink=0.0).save(tmp_path / "q")
    loaded = load_quantizer(tmp_path / "q")
    vectors = loaded.decode(np.arange(30)[:, None])
    assert loaded.encode(vectors)[:, 0].tolist() == list(range(30))
    assert np.abs(vectors[:, None] - np.concatenate(ARRAYS)).max(2).min(1).max() < 1e-3
    monkeypatch.setattr(sys, "argv", ["train_quantizer.py", "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / "steps/train_quantizer.py"))["main"]()
    assert re.search(r"(?s)sampled +the nearest.*--shrink SHRINK +sampled:", capsys.readouterr().out)


def test_sizes_are_checked_with_the_standard_library_alone():
    code = "import espresso_ext.quantizers.kinds as s; print(s.check_sizes('mvq', 8, None, None))"
    assert shell(f'{sys.executable} -S -c "{code}"', cwd=ROOT) == "(8, 256)\n"
    for arguments in [("kmeans", 1, 70_000), ("kmeans", 33), ("mvq", 32, 512), ("mvq", 4, 256, "product")]:
        with pytest.raises(EspressoError):
            check_sizes(*arguments)


@pytest.mark.parametrize("name", KINDS)
def test_each_class_knows_its_name_in_the_table(name):
    assert quantizer_class(name).kind == name


@pytest.mark.parametrize("kind", ["kmeans", "repcodec"])
def test_a_gpus_batches_give_each_utterance_its_own_codes(tmp_path, monkeypatch, kind):
    quantizer, batches = fit_quantizer(ARRAYS, kind, codebook_size=8, **SMALL[kind]), []
    arrays = {f"u{i}": blobs(count, i) for i, count in enumerate([0, 30, 50, 20, 0, 250, 0, 1, 99, 100])}
    store = make_store(tmp_path, {key: array.astype(np.float16) for key, array in arrays.items()})
    expected, encode = [quantizer.encode(store[key]).tolist() for key in store], quantizer.encode_packed
    monkeypatch.setattr(tokens, "_BATCH_FRAMES", 100)
    quantizer.encode_packed = lambda frames, lengths: batches.append(lengths) or encode(frames, lengths)
    assert [codes.tolist() for codes in tokens.encode_in_batches(quantizer, store, store)] == expected
    assert batches == [[0, 30, 50, 20, 0], [250], [0, 1, 99], [100]]


def test_the_gpu_benchmark_runs_on_a_processor():
    lines = list(runpy.run_path(str(ROOT / "benchmarks/gpu_quantizers.py"))["measure"]("cpu", True))
    assert [line.split()[0] for line in lines] == ["kmeans"] * 3 + ["mvq"] * 3 + ["repcodec"] * 2
