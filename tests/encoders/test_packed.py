"""The path that a GPU takes, run on a processor. Each family's own tests compare it with transformers."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import noise, relative_error, tiny_model
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from espresso_ext import EspressoError, EspressoWarning, fit_quantizer
from espresso_ext.compute import attention
from espresso_ext.compute.backends import BACK_END, plain_ops
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.encode_batch import encode_padded
from espresso_ext.encoders.model_loading import load_encoder, mean_cosine
from espresso_ext.encoders.models.base import Waves
from espresso_ext.encoders.running import batches, encode_all, encode_long
from espresso_ext.encoders.trainable import TrainableBlocks
from espresso_ext.quantizers.kmeans import KMeans

CPU, META = torch.device("cpu"), torch.device("meta")
PRE_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
FAMILIES = {
    "wav2vec2 base": {},
    "wav2vec2 large": PRE_NORM,
    "HuBERT": {"kind": "HubertModel", "normalize": False},
    "WavLM base": {"kind": "WavLMModel"},
    "WavLM large": {"kind": "WavLMModel", **PRE_NORM},
    "data2vec": {"kind": "Data2VecAudioModel", "num_conv_pos_embeddings": 3},
    "w2v-BERT": {"kind": "Wav2Vec2BertModel"},
    "Whisper": None,
}
LENGTHS = (9000, 0, 400, 1280, 1281, 30_000, 100, 28_000, 2559)


@pytest.fixture(autouse=True)
def torch_back_end(monkeypatch):
    monkeypatch.setenv(BACK_END, "torch")


@pytest.fixture(scope="module", params=FAMILIES)
def checkpoint(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    if request.param == "Whisper":
        sizes = {"d_model": 48, "encoder_layers": 2, "encoder_ffn_dim": 80, "decoder_layers": 0}
        transformers.WhisperModel(transformers.WhisperConfig(init_std=0.2, **sizes)).save_pretrained(folder)
    else:
        tiny_model(folder, **FAMILIES[request.param])
    return Checkpoint.open(str(folder))


@pytest.fixture
def model(tiny_encoder):
    return load_encoder(Checkpoint.open(str(tiny_encoder)), 2, "fp32", CPU)


def waves_of(lengths):
    """Noise of very different loudness and offset, so that any leak between utterances shows."""
    return [noise(length, seed) * 10.0 ** (seed % 3 - 2) + 0.01 * (seed % 2) for seed, length in enumerate(lengths)]


def kmeans(device):
    return KMeans({"codebooks": noise(20 * 48).reshape(1, 20, 48)}, str(device))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.counts[function.__name__] += 1
        return function(*args, **kwargs or {})


def test_the_variable_chooses_the_back_end(monkeypatch):
    assert plain_ops(CPU).name == "torch"
    monkeypatch.setenv(BACK_END, "gpu")
    with pytest.raises(EspressoError, match="ESPRESSO_BACK_END is 'gpu'"):
        plain_ops(CPU)


def test_a_batch_gives_each_utterance_what_the_kernels_give_it_alone(checkpoint, monkeypatch):
    waves = waves_of(LENGTHS)
    together = load_encoder(checkpoint, 2, "fp32", CPU)(waves)
    monkeypatch.delenv(BACK_END)
    kernels = load_encoder(checkpoint, 2, "fp32", CPU)
    for wave, found in zip(waves, together, strict=True):
        np.testing.assert_allclose(found, kernels([wave])[0], atol=5e-4)


def test_nan_stays_within_its_utterance(checkpoint):
    model, waves = load_encoder(checkpoint, 2, "fp32", CPU), waves_of([2560, 2560, 2560])
    clean = model(waves)
    waves[1][:] = np.nan
    first, _, last = model(waves)
    assert np.array_equal(first, clean[0]) and np.array_equal(last, clean[2])


def test_4_and_64_utterances_take_the_same_operations(checkpoint, monkeypatch):
    """Attention takes a few operations for each group of similar lengths, and is left out of the count."""
    monkeypatch.setattr(TorchOps, "attention", lambda self, qkv, *_: qkv[:, :48])
    model, quantizer, counts = load_encoder(checkpoint, 2, "fp32", CPU), kmeans(CPU), []
    for size in (4, 64):
        waves = waves_of([500 + 97 * number for number in range(size)])
        with Operations() as operations:
            codes, _ = encode_padded(model, Waves.join(waves, CPU), 100, quantizer, CPU)
        assert len(codes) == size
        counts.append(operations.counts)
    assert counts[0] == counts[1] and counts[0].total() > 50


def test_attention_has_one_call_for_utterances_of_similar_length(checkpoint):
    model = load_encoder(checkpoint, 2, "fp32", CPU)
    with Operations() as operations:
        model(waves_of(range(16_000, 17_600, 25)))
    assert sum(count for name, count in operations.counts.items() if "attention" in name) == 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("has_fused_kernels", [False, True])
def test_nothing_reads_the_device_from_samples_to_codes(checkpoint, monkeypatch, precision, has_fused_kernels):
    """The meta device has shapes and no values, so reading a value fails. It also checks the calls' signatures."""
    monkeypatch.setattr(attention, "has_fused_kernels", lambda device: has_fused_kernels)
    model = load_encoder(checkpoint, 1, precision, META)
    waves = Waves.join([np.zeros(length, np.int16) for length in (9000, 100, 40_000)], META)
    with Operations() as operations:
        codes, counts = encode_padded(model, waves, 2, kmeans(META), META)
    assert codes.shape == (3, model.num_frames(40_000), 1) and codes.is_meta and counts.is_meta
    has_bias = checkpoint.config["model_type"] in ("wavlm", "wav2vec2-bert")
    is_flash = has_fused_kernels and precision == "bf16" and not has_bias
    assert bool(operations.counts["_flash_attention_forward.default"]) == is_flash
    is_efficient = has_fused_kernels and not is_flash
    assert bool(operations.counts["_scaled_dot_product_efficient_attention.default"]) == is_efficient


class FusedKernels(TorchDispatchMode):
    """Computes CUDA's two attention calls from their definitions, and checks the layout that those kernels need."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.__name__ == "_flash_attention_forward.default":
            *qkv, offsets, key_offsets, longest, longest_key = args[:7]
            lengths = offsets.diff().tolist()
            assert offsets.dtype == torch.int32 and offsets is key_offsets and longest == longest_key == max(lengths)
            self.check_aligned(*qkv)
            parts = zip(*(each.transpose(0, 1).split(lengths, 1) for each in qkv), strict=True)
            result = torch.cat([functional.scaled_dot_product_attention(*part) for part in parts], 1).transpose(0, 1)
            return (result,) * 5
        if function.__name__ == "_scaled_dot_product_efficient_attention.default":
            query, key, _, mask = args[:4]
            assert mask.shape == (*query.shape[:3], key.shape[2]) and mask.dtype == query.dtype
            self.check_aligned(*args[:4])
            return (functional.scaled_dot_product_attention(*args[:4]),) * 4
        return function(*args, **kwargs or {})

    @staticmethod
    def check_aligned(*tensors):
        for tensor in tensors:
            *outer, last = tensor.stride()
            assert last == 1 and not any(stride % 8 for stride in outer) and tensor.storage_offset() % 8 == 0


def test_bf16_through_the_fused_calls_stays_close_to_fp32(checkpoint, monkeypatch):
    waves = waves_of((9000, 400, 3000, 8500))
    expected = np.concatenate(load_encoder(checkpoint, 2, "fp32", CPU)(waves))
    monkeypatch.setattr(attention, "has_fused_kernels", lambda device: True)
    exact, rounded = (load_encoder(checkpoint, 2, precision, CPU) for precision in ("fp32", "bf16"))
    with FusedKernels():
        assert relative_error(np.concatenate(exact(waves)), expected) < 1e-5
        frames, _ = rounded.encode(Waves.join(waves, CPU))
    assert frames.dtype == torch.bfloat16 and mean_cosine(frames.float().numpy(), expected) > 0.9995


def test_cudas_product_with_gelu_equals_the_plain_one():
    """That call has a CPU kernel too, and a layer computes wherever its weights are."""
    weight, bias, x = torch.from_numpy(noise(24 * 32)).view(24, 16, 2), torch.linspace(-2, 2, 24), torch.randn(41, 16)
    with Operations() as operations:
        found = TorchOps("bf16", torch.device("cuda")).conv(weight, bias, 2, gelu=True)(x.bfloat16())
    assert operations.counts["_addmm_activation.default"] == 1 and not operations.counts["gelu_.default"]
    expected = functional.gelu(functional.conv1d(x.T, weight, bias, 2)).T
    torch.testing.assert_close(found.float(), expected, atol=0.02, rtol=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "least_cosine"), [("fp32", 0.99999), ("bf16", 0.999), ("int8", 0.999)])
def test_a_gpu_gives_the_processors_features_and_is_never_waited_for(checkpoint, precision, least_cosine):
    gpu, waves = torch.device("cuda", 0), waves_of(LENGTHS)
    model, quantizer = load_encoder(checkpoint, 2, precision, gpu), kmeans(gpu)
    expected = np.concatenate(load_encoder(checkpoint, 2, "fp32", CPU)(waves * 300))
    assert mean_cosine(np.concatenate(list(encode_all(model, waves * 300))), expected) > least_cosine
    torch.cuda.set_sync_debug_mode("error")
    try:
        encode_padded(model, Waves.join(waves, gpu), 100, quantizer, gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_chunks_leave_no_seams(checkpoint, monkeypatch):
    waves, ops = waves_of(LENGTHS), TorchOps("fp32", CPU)
    expected = np.concatenate(load_encoder(checkpoint, 2, "fp32", CPU)(waves))
    ops.chunk_values = 5000
    monkeypatch.setattr("espresso_ext.encoders.model_loading.plain_ops", lambda *_: ops)
    assert relative_error(np.concatenate(load_encoder(checkpoint, 2, "fp32", CPU)(waves)), expected) < 1e-5


def test_int16_samples_give_the_features_of_floats(model):
    integers = [(wave * 32768).astype(np.int16) for wave in waves_of((3000, 5000))]
    floats = [wave / np.float32(32768) for wave in integers]
    assert Waves.join(integers, CPU).samples.dtype == torch.int16
    for waves in (integers, [integers[0], floats[1]]):
        np.testing.assert_array_equal(np.concatenate(model(waves)), np.concatenate(model(floats)))


def test_a_stream_is_read_within_bounds_and_comes_back_in_order(model):
    model.ops.batch_frames, taken = 20, []
    waves = waves_of(np.random.default_rng(0).integers(300, 4000, 30))
    expected = model(waves)

    def endless():
        while True:
            taken.append(wave := waves[len(taken) % len(waves)])
            yield wave

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "2")
        for alone, found in zip(expected * 2, encode_all(model, endless()), strict=False):
            np.testing.assert_allclose(found, alone, atol=1e-4)
    assert len(taken) < 250


@pytest.mark.parametrize(("arrange", "expected"), [(torch.Tensor.float, 2), (torch.Tensor.half, 4), (None, 8)])
def test_a_batch_of_features_is_sized_by_bytes_and_one_of_codes_by_frames(model, monkeypatch, arrange, expected):
    sizes, encode = [], model.encode
    monkeypatch.setattr(model, "encode", lambda waves: sizes.append(len(waves.spans)) or encode(waves))
    monkeypatch.setattr("espresso_ext.encoders.running.BATCH_BYTES", 20 * 2 * 48 * 4)  # 20 frames of two layers.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    model.ops.batch_frames, model.earlier_layers = 80, [1] if arrange else []
    options = {"arrange": arrange} if arrange else {"quantizer": kmeans(CPU)}
    results = encode_long(model, [("ten frames", [noise(3280)])] * 16, 100, **options)
    assert [len(piece) for pieces in results for piece in pieces] == [10] * 16 and set(sizes) == {expected}


def test_a_feature_that_overflows_its_dtype_names_its_utterance(model, monkeypatch):
    utterances, encode = [("first", [noise(900)]), ("second", [noise(900)])], model.encode
    scale = torch.tensor([[1], [1], [1], [-1e6]])
    monkeypatch.setattr(model, "encode", lambda waves: (encode(waves)[0] * scale, [2, 2]))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert len(list(encode_long(model, utterances, 100))) == 2
    with pytest.raises(EspressoError, match=r"utterance second: a feature of .* overflows float16"):
        list(encode_long(model, utterances, 100, arrange=torch.Tensor.half))


@pytest.mark.parametrize("options", [{"kind": "kmeans"}, {"kind": "repcodec", "steps": 2, "width": 16}])
def test_codes_of_whole_and_of_cut_utterances_are_those_of_their_features(model, options):
    utterances = [(str(number), [wave]) for number, wave in enumerate(waves_of((9000, 70_000, 100, 12_000)))]
    features = [np.concatenate(list(pieces)) for pieces in encode_long(model, utterances, 1)]
    quantizer = fit_quantizer(features, codebook_size=8, **options)
    for pieces, frames in zip(encode_long(model, utterances, 1, quantizer), features, strict=True):
        np.testing.assert_array_equal(np.concatenate(list(pieces)), quantizer.encode(frames))


def test_features_that_are_not_finite_name_their_utterance(model):
    utterances = [("good", [noise(900)]), ("short", [noise(9)]), ("bad", [noise(800) * np.inf])]
    for quantizer in (None, kmeans(CPU)):
        with pytest.raises(EspressoError, match="utterance bad: its features are NaN"):
            list(encode_long(model, utterances, 100, quantizer))
    codes, _ = encode_padded(model, Waves.join([wave for _, [wave] in utterances], CPU), 100, kmeans(CPU), CPU)
    assert (codes[0] >= 0).all() and (codes[1:] == -1).all()


def test_a_batch_that_runs_out_of_memory_is_halved(model, monkeypatch):
    waves, encode = waves_of([2000] * 9), model.encode
    expected = np.concatenate(model(waves))

    def in_little_memory(batch):
        if len(batch.spans) > 2:
            raise torch.OutOfMemoryError
        return encode(batch)

    monkeypatch.setattr(model, "encode", in_little_memory)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with pytest.warns(EspressoWarning, match="smaller batches"):
        assert relative_error(np.concatenate(list(encode_all(model, waves))), expected) < 1e-5
    with pytest.warns(EspressoWarning, match="smaller batches"):
        frames, _ = encode_padded(model, Waves.join(waves, CPU), 100, None, CPU)
    assert relative_error(frames.flatten(0, 1).numpy(), expected) < 1e-5


@given(st.lists(st.integers(0, 50)), st.integers(1, 80), st.integers(1, 4))
def test_batches_keep_the_order_and_stay_near_their_size(sizes, batch_frames, workers):
    found = list(batches(sizes, int, batch_frames, workers))
    assert [size for batch in found for size in batch] == sizes
    assert all(batch and sum(batch) <= batch_frames + 100 for batch in found)


@pytest.mark.parametrize("frozen", [0, 1])
def test_trained_blocks_compute_what_their_saved_encoder_does(checkpoint, frozen, tmp_path):
    waves = waves_of([9000, 2600, 5000])
    inputs = load_encoder(replace(checkpoint, lowest_layer=0), frozen, "fp32", CPU)(waves)
    blocks = TrainableBlocks(checkpoint, range(frozen, 2))

    def outputs():
        return blocks(torch.tensor(np.concatenate(inputs)), [len(each) for each in inputs])

    before = np.concatenate(load_encoder(checkpoint, 2, "fp32", CPU)(waves))
    assert relative_error(outputs().detach().numpy(), before) < 1e-5
    (outputs() * torch.tensor(noise(before.size).reshape(before.shape))).sum().backward()
    assert all(
        weight.grad.any() for name, weight in zip(blocks.names, blocks.weights, strict=True) if "bias" not in name
    )
    torch.optim.Adam(blocks.parameters(), 0.01).step()
    blocks.save_encoder(tmp_path)

    saved = Checkpoint.open(str(tmp_path))
    after = np.concatenate(load_encoder(saved, 2, "fp32", CPU)(waves))
    assert relative_error(outputs().detach().numpy(), after) < 1e-5 < 0.05 < relative_error(after, before)
    assert saved.spec(2) != checkpoint.spec(2) and saved.config["num_hidden_layers"] == 2
    _, loading = transformers.AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading.values())
