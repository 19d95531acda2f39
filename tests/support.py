"""Helpers that several test modules use."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

from espresso_ext.data.datadir import DataDir, Utterance, write_data_dir
from espresso_ext.data.held_out.sentences import HeldOutText
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.lm.english import cmu_lexicon
from espresso_ext.lm.lexicon import write_lexicon
from espresso_ext.runtime.output import Output
from espresso_ext.stores.arrays import ArrayStore, StoreWriter
from espresso_ext.stores.spec import CodeSpec, FrameSpec

ROOT = Path(__file__).parent.parent
AN4 = ROOT.parent / "shared/corpora/an4"
REFERENCE = ROOT.parent / "shared/reference"
RECIPE = "tests/prompts/run.sh"
PRETRAINED = "facebook/wav2vec2-base-960h"
CENTRES = 10 * np.random.default_rng(0).standard_normal((12, 16)) + 1000


def command(script, *arguments):
    return [*([sys.executable] if script.endswith(".py") else []), str(ROOT / script), *map(str, arguments)]


def attempt(script, *arguments, **options):
    return subprocess.run(command(script, *arguments), capture_output=True, text=True, errors="replace", **options)


def run(script, *arguments, **options):
    done = attempt(script, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def refusal(script, *arguments, **options):
    """The message of a run that fails as it should: one error, no traceback."""
    done = attempt(script, *arguments, **options)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr and len(re.findall(r"(?m)^(?:\S+ )?error: ", done.stderr)) == 1, done.stderr
    return done.stderr


def shell(script, **options):
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def in_a_fresh_python(function, **variables):
    """Triton chooses between compiling and interpreting when it is first imported."""
    code = f"import runpy; runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}]()"
    variables |= {"PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def noise(samples, seed=0):
    return (0.1 * np.random.default_rng(seed).standard_normal(samples)).astype(np.float32)


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def blobs(count, seed):
    """Frames around 12 centres, far from the origin."""
    random = np.random.default_rng(seed)
    return (CENTRES[random.integers(12, size=count)] + random.standard_normal((count, 16))).astype(np.float32)


def make_data_dir(path, lengths):
    """Utterances u00, u01... of noise, with these numbers of samples."""
    path.mkdir(parents=True)
    utterances = [Utterance(f"u{i:02d}", "u", path / f"{i}.wav", ["A"]) for i in range(len(lengths))]
    first_seed = {"dev": 1000, "test": 2000}.get(path.name, 0)  # Held-out sets need audio of their own.
    for seed, (utterance, length) in enumerate(zip(utterances, lengths, strict=True), first_seed):
        soundfile.write(utterance.audio, noise(length, seed), 16000)
    write_data_dir(path, utterances)
    return path


def make_store(path, arrays, source=None, shards=1, **spec):
    first = next(iter(arrays.values()))
    fields = {"encoder": "enc", "weights": "w" * 16, "layer": 9, "dim": first.shape[1], "frame_shift": 0.02} | spec

    def build(out):
        writer, items = StoreWriter(out.work, first.dtype.name, first.shape[1]), list(arrays.items())
        for shard in range(shards):
            writer.write(shard, items[shard::shards])
        writer.finish(shards, source or {"spec": FrameSpec(**fields).to_dict()})
        return {"summary": "made"}

    Output(path, "test", {}, {}).make(build)
    return ArrayStore(path)


def tiny_model(folder, kind="Wav2Vec2Model", normalize=True, **changes):
    """Save a transformers model with random weights, and return it."""
    import torch
    import transformers

    sizes = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 80}
    sizes |= {"conv_dim": [32] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**sizes | changes)).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # Biases start at 0 and gains at 1, which would hide faults.
            parameter += (0.2 if parameter.ndim == 1 else 0.03) * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize).save_pretrained(folder)
    return model.base_model


def short_prompts(work):
    """Data dirs of Asterisk's shorter prompts, with one utterance in each set that is too short for a frame.

    Their lexicon and LM have the words of all three sets, so that a small model recognises most of them. The LM's text
    is that of all the training prompts.
    """
    run(RECIPE, "--work-dir", work, "--stop-stage", 1)
    texts = [DataDir(work / "data" / name).text() for name in ("train", "dev", "test")]
    known, words = cmu_lexicon(), {word for text in texts for each in text.values() for word in each}
    write_lexicon(
        work / "data/local/lexicon.txt", {word: known[word.lower()] for word in words if word.lower() in known}
    )
    sentences = HeldOutText(texts[1:]).remove_from_transcripts(texts[0].values())
    (work / "data/local/lm_text.txt").write_text("".join(" ".join(words) + "\n" for words in sentences))
    run("steps/train_lm.py", *(work / "data/local" / name for name in ("lm_text.txt", "lexicon.txt", "lm")))
    soundfile.write(work / "click.wav", np.zeros(100), 8000)
    for name in ("train", "dev", "test"):
        data = work / "data" / name
        keep = [key for key, seconds in DataDir(data).durations().items() if seconds < 3]
        (data / "spk2utt").unlink()
        for file, value in {"wav.scp": work / "click.wav", "text": "THANK YOU", "utt2spk": "allison"}.items():
            table = read_table(data / file, "key value...")
            write_table(data / file, {key: table[key] for key in keep} | {"allison-click": value})


def labelled_tokens(folder, utterances=60):
    """Train and dev tokens with their alignments, as train_am.py takes them. A frame's pdf follows from its token."""
    random, paths = np.random.default_rng(0), []
    codes, labels = CodeSpec("kmeans", 1, 30, "q" * 16), {"tree": "t", "num_pdfs": 10, "frame_shift": 0.01}
    for name, count in (("train", utterances), ("dev", 8)):
        tokens = {
            f"u{i:03d}": random.integers(30, size=(random.integers(30, 60), 1), dtype=np.uint8) for i in range(count)
        }
        pdfs = {key: (each.repeat(2, 0) // 3).astype(np.int32) for key, each in tokens.items()}
        paths += [make_store(folder / f"tokens/{name}", tokens, codes=codes).path]
        paths += [make_store(folder / f"ali/{name}", pdfs, labels).path]
    return paths


def wait_for(condition, seconds=120):
    due = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < due, "it never came about"
        time.sleep(0.05)


def tiny_causal_lm(folder, text, kind="gpt2"):
    """Save a language model with random weights, and a tokenizer that is trained on the lines of `text`."""
    import torch
    import transformers

    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(text, 300, show_progress=False)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 128}
    sizes |= {"vocab_size": len(tokenizer), "initializer_range": 0.2} | (
        {"intermediate_size": 32} if kind == "llama" else {}
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return tokenizer, model
