"""The encoders' sections of benchmarks/gpu.py: from samples to k-means codes, beside transformers."""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.profiler import profile
from transformers_peer import CutModel, loop, operations

from espresso_ext import Encoder, Tokenizer, fit_quantizer, load_quantizer, open_store
from espresso_ext.compute.device import choose_device
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import MIN_COSINE, load_encoder, mean_cosine
from espresso_ext.encoders.running import batches, encode_all
from espresso_ext.runtime import home
from espresso_ext.runtime.launcher import available_cores

RATE = 16000
CORPUS_TARGET = 3000


class Model(NamedTuple):
    name: str
    kind: str
    layer: int
    config: dict[str, Any]
    """Where it differs from the defaults of transformers, which are the base models'."""
    target: int
    """The least multiple of real time."""
    target_lead: float
    """The least multiple of the padded batches' speed."""


BASE = Model("wav2vec2-base", "Wav2Vec2Model", 9, {}, 25_000, 1.5)
_LARGE = {"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
_PRE_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
WAVLM = Model("WavLM Large", "WavLMModel", 21, _LARGE | _PRE_NORM, 10_000, 2)
_TINY = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [16] * 7}


class Row(NamedTuple):
    """A system that turns waves into codes, and the seconds of audio on which it is timed."""

    name: str
    encode: Callable[[list[np.ndarray]], Iterable[Any]]
    seconds: float


def make_waves(mean_seconds: float, total_seconds: float) -> list[np.ndarray]:
    """16-bit noise, with lengths spread evenly from 0.7 to 1.3 times the mean."""
    random = np.random.default_rng(0)
    noise = (1000 * random.standard_normal(120 * RATE)).astype(np.int16)
    lengths = RATE * mean_seconds * random.uniform(0.7, 1.3, max(2, round(total_seconds / mean_seconds)))
    return [noise[random.integers(len(noise) // 2) :][: int(length)] for length in lengths]


def save_models(model: Model, folder: Path, device: str, tiny: bool) -> Checkpoint:
    """Write an encoder with random weights, and a k-means quantizer of its features in the subfolder `kmeans`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # From transformers' WavLM.
    torch.manual_seed(0)
    kind = getattr(transformers, model.kind)
    config = kind.config_class(num_hidden_layers=model.layer, **model.config | (_TINY if tiny else {}))
    kind(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=True).save_pretrained(folder)
    frames, counts = Encoder.load(folder, model.layer, device).encode_batch(
        make_waves(3, 6 if tiny else 400), rate=RATE
    )
    arrays = [each[:count] for each, count in zip(frames, counts.tolist(), strict=True)]
    quantizer = fit_quantizer(arrays, "kmeans", codebook_size=8 if tiny else 500, device=device)
    checkpoint = Checkpoint.open(str(folder))
    quantizer.features = checkpoint.spec(model.layer)
    with redirect_stdout(None):  # In a script, saving prints a line.
        quantizer.save(folder / "kmeans")
    return checkpoint


def median_seconds(function: Callable[[], object], device: torch.device, rounds: int) -> float:
    """One more call comes first, to warm up."""
    spent = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        spent.append(time.perf_counter() - start)
    return statistics.median(spent[1:])


def bf16_rate(device: torch.device, size: int) -> float:
    """The floating-point operations a second of large bf16 matrix products on random data."""
    a, b = torch.randn(2, size, size, device=device, dtype=torch.bfloat16)
    return 20 * 2 * size**3 / median_seconds(lambda: [(a @ b).shape for _ in range(20)], device, 3)


@torch.inference_mode()
def transformers_codes(peer: CutModel, centroids: Tensor, batch_seconds: float, waves: list[np.ndarray]) -> list[Any]:
    """Codes from sorted, padded bf16 batches or, if `batch_seconds` is 0, from one utterance at a time."""
    device, norms, results = centroids.device, centroids.square().sum(1), []
    for batch in batches(sorted(waves, key=len), len, int(batch_seconds * RATE)):
        lengths = torch.tensor([len(wave) for wave in batch], device=device)[:, None]
        x = pad_sequence([torch.from_numpy(wave) for wave in batch], batch_first=True).to(device).float() / 32768
        mask = torch.arange(x.shape[1], device=device) < lengths
        x = (x - x.sum(1, keepdim=True) / lengths) * mask
        x = x / (x.square().sum(1, keepdim=True) / lengths + 1e-7).sqrt()
        # As transformers advises, a model with a group norm gets no mask.
        is_masked = len(batch) > 1 and peer.model.config.feat_extract_norm == "layer"
        frames = peer(x.bfloat16(), mask.long() if is_masked else None)
        results.append(functional.linear(frames.float(), -2 * centroids, norms).argmin(2).cpu())
    return results


def profile_lines(function: Callable[[], object], device: torch.device) -> Iterator[str]:
    """The operations that take the most of the device's time."""
    with profile(acc_events=True) as recorded:
        function()
    column = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    events = [each for each in recorded.key_averages() if each.device_type.name == device.type.upper()]
    total = sum(getattr(each, column) for each in events)
    yield f"\nOne batch takes the device {total / 1000:.1f} ms:\n| share | calls | kernel |\n|---|---|---|"
    for each in sorted(events, key=lambda each: -getattr(each, column))[:10]:
        yield f"| {getattr(each, column) / total:.0%} | {each.count} | {each.key:.120} |"


def verdict(found: float, target: float, form: str) -> str:
    return f"{found:{form}} (target {target:{form}}: {'met' if found >= target else 'MISSED'})"


def measure_model(model: Model, device_name: str, tiny: bool) -> Iterator[str]:
    device = choose_device(device_name)
    # cuDNN's attention plans anew for every length, which would only slow transformers down. We never call it.
    torch.backends.cuda.enable_cudnn_sdp(False)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "processor"
    rate = bf16_rate(device, 64 if tiny else 8192)
    yield f"{card}, {available_cores()} cores, torch {torch.__version__}: {rate / 1e12:.4g} TFLOP/s in bf16 products"
    with tempfile.TemporaryDirectory() as name:
        folder, layer = Path(name), model.layer
        checkpoint = save_models(model, folder, str(device), tiny)
        quantizer = load_quantizer(folder / "kmeans", str(device))
        tokenizer = Tokenizer.load(folder / "kmeans", str(device), precision="bf16")
        rounded, exact = (load_encoder(checkpoint, layer, precision, device) for precision in ("bf16", "fp32"))
        reference = loop(checkpoint, layer, torch.float32, device)
        centroids = torch.tensor(quantizer.arrays["codebooks"][0], device=device)
        peer = partial(transformers_codes, CutModel(checkpoint, layer).to(device, torch.bfloat16), centroids)

        def in_training_loop(waves: list[np.ndarray]) -> list[Any]:
            tensors = [torch.from_numpy(wave) for wave in waves]
            return [tokenizer.encode_batch(batch, rate=RATE) for batch in batches(tensors, len, 300 * RATE)]

        rows = [
            Row("ours, bf16", lambda waves: list(encode_all(rounded, waves, quantizer)), 3 * 3600),
            Row("transformers, bf16, sorted and padded, 100 s a batch", partial(peer, 100), 1800),
            Row("transformers, bf16, sorted and padded, 400 s a batch", partial(peer, 400), 1800),
            Row("transformers, bf16, one utterance at a time", partial(peer, 0), 180),
            Row("ours, bf16, encode_batch on 300 s at a time", in_training_loop, 3600),
            Row("ours, fp32", lambda waves: list(encode_all(exact, waves, quantizer)), 900),
        ]
        for mean_seconds in (0.6, 0.3) if tiny else (14, 3):
            yield f"\n{model.name}, layer {layer}, utterances of {mean_seconds} s, samples in memory to codes:"
            yield "| system | times real time | share of the bf16 matrix rate |\n|---|---|---|"
            speeds = {}
            for row in rows:
                waves = make_waves(mean_seconds, 1 if tiny else row.seconds)
                spent = median_seconds(partial(row.encode, waves), device, 1 if tiny else 3)
                work = sum(operations(checkpoint.config, layer, len(wave)) for wave in waves)
                speeds[row.name] = sum(map(len, waves)) / RATE / spent
                yield f"| {row.name} | {speeds[row.name]:,.0f} | {work / spent / rate:.1%} |"
            ours, padded = speeds[rows[0].name], max(speed for name, speed in speeds.items() if "padded" in name)
            sample = make_waves(mean_seconds, 8 * mean_seconds)
            expected = np.concatenate(list(reference(wave / np.float32(32768) for wave in sample)))
            cosine = mean_cosine(np.concatenate(rounded(sample)), expected)
            yield f"times real time: {verdict(ours, model.target, ',.0f')}"
            yield f"times the faster padded batches: {verdict(ours / padded, model.target_lead, '.2f')}"
            yield f"cosine to transformers in fp32: {verdict(cosine, MIN_COSINE, '.5f')}"
        # This is less than a batch, and so runs in this thread, where the profiler sees it.
        batch = make_waves(0.6, 1) if tiny else make_waves(14, 600)
        yield from profile_lines(partial(rows[0].encode, batch), device)


measure_base, measure_wavlm = partial(measure_model, BASE), partial(measure_model, WAVLM)


def measure_corpus(device: str, tiny: bool) -> Iterator[str]:
    """tokenize_audio.py from start to end. The corpus is 20 hard links to each file of an hour of FLAC."""
    waves, copies = (make_waves(1, 2), 2) if tiny else (make_waves(14, 3600), 20)
    with tempfile.TemporaryDirectory() as name:
        folder, data, tokens = (Path(name, part) for part in ("model", "data", "tokens"))
        save_models(BASE, folder, device, tiny)
        data.mkdir()
        for number, wave in enumerate(waves):
            soundfile.write(first := data / f"0-{number}.flac", wave, RATE)
            for copy in range(1, copies):
                (data / f"{copy}-{number}.flac").hardlink_to(first)
        files = sorted(data.glob("*.flac"))
        (data / "wav.scp").write_text("".join(f"{file.stem} {file}\n" for file in files), encoding="utf-8")
        options = ["--device", device, "--precision", "bf16"]
        step = [sys.executable, home.ROOT / "steps/tokenize_audio.py", *options, folder / "kmeans", data, tokens]
        start = time.perf_counter()
        subprocess.run(list(map(str, step)), check=True, stdout=subprocess.DEVNULL)
        spent = time.perf_counter() - start
        assert len(open_store(tokens)) == len(files)
    seconds = copies * sum(map(len, waves)) / RATE
    yield f"tokenize_audio.py: {seconds / 3600:.3g} hours of FLAC, {available_cores()} cores, {spent:.1f} s in all"
    yield f"times real time: {verdict(seconds / spent, CORPUS_TARGET, ',.0f')}"
