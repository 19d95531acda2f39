"""Make one commit's stored files, and its results on them, with that commit's own code. See README.md."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
import xxhash

HERE = Path(__file__).absolute().parent
TONES = {"LOW": (300, 700), "MID": (1200, 1900), "HIGH": (3000, 4500)}
"""Each word is two tones, one after the other."""
RESULTS = {}


def step(line):
    name, *arguments = line.split()
    return subprocess.check_output([sys.executable, f"steps/{name}.py", *arguments], text=True)


def keep(source, name):
    """Nothing that names the machine is kept, so the logs are left out."""
    shutil.copytree(source, OUT / name, ignore=shutil.ignore_patterns("log", ".*"))
    hide_path(OUT / name, Path.cwd())


def hide_path(folder, path):
    """Later records hold their folder's path. A recognizer's also has the checksum of its quantizer's record."""
    for file in sorted(folder.rglob("step.json"), key=lambda each: -len(each.parts)):
        if str(path) in (text := file.read_text()):
            record = json.loads(text.replace(str(path), "/stored"))
            if (inner := "quantizer/step.json") in record["files"]:
                data = (file.parent / inner).read_bytes()
                record["files"][inner], record["checksums"][inner] = len(data), xxhash.xxh3_64_hexdigest(data)
            file.write_text(json.dumps(record, indent=2) + "\n")


def spoken(words, random):
    tones = [np.sin(2 * np.pi * hertz / 16000 * np.arange(1600)) for word in words for hertz in TONES[word]]
    wave = 0.3 * np.pad(np.concatenate(tones), 2400)
    return wave + 0.003 * random.standard_normal(len(wave))


def make_corpus(dev_words=3):
    random = np.random.default_rng(0)
    sets = {name: [random.permutation(list(TONES)) for _ in range(n)] for name, n in (("train", 40), ("dev", 6))}
    sets["dev"] = [words[:dev_words] for words in sets["dev"]]
    for name, sentences in (sets | {"test": [["MID", "LOW", "HIGH"]]}).items():
        (folder := Path("data", name)).mkdir(parents=True)
        keyed = {f"{name}{number:02}": words for number, words in enumerate(sentences)}
        for key, words in keyed.items():
            soundfile.write(folder / f"{key}.wav", spoken(words, random), 16000)
        (folder / "wav.scp").write_text("".join(f"{key} {folder}/{key}.wav\n" for key in keyed))
        (folder / "utt2spk").write_text("".join(f"{key} {name}\n" for key in keyed))
        (folder / "text").write_text("".join(f"{key} {' '.join(words)}\n" for key, words in keyed.items()))
    if not (HERE / "tones.wav").exists():
        shutil.copy("data/test/test00.wav", HERE / "tones.wav")
    Path("lexicon.txt").write_text("".join(f"{word} {word[0]}A {word[0]}B\n" for word in TONES))
    Path("sentences.txt").write_text("".join(f"{' '.join(words)}\n" for words in sets["train"]))


def make_targets():
    step("prepare_lang lexicon.txt lang")
    step("train_lm --order 1 sentences.txt lexicon.txt lm")
    for name in ("train", "dev"):
        step(f"make_mfcc data/{name} mfcc/{name}")
    step("train_gmm --gaussians 30 --iterations 10 data/train mfcc/train lang mono")
    for name in ("train", "dev"):
        step(f"align data/{name} mfcc/{name} lang mono ali/{name}")
    step("make_graph lang lm/lm.arpa mono graph")


def make_recognizer(name, quantizer, options=""):
    for each in ("train", "dev", "test"):
        step(f"tokenize_features {options} {quantizer} feats/{each} {name}/{each}")
    step(f"train_am --hidden-size 12 --num-layers 1 --lr 0.03 {name}/train ali/train {name}/dev ali/dev {name}/am")
    for each in ("dev", "test"):
        step(f"decode graph {name}/am/final.pt {name}/{each} {name}/decode/{each}")
    step(f"score data/dev {name}/decode/dev data/test {name}/decode/test {name}/score")
    step(f"pack_recognizer --quantizer {quantizer} graph {name}/am {name}/decode/dev {name}/score {name}/recognizer")
    keep(f"{name}/recognizer", f"recognizer-{name}")
    keep(f"{name}/test", f"store-{name}")
    RESULTS[f"recognizer-{name}"] = step(f"transcribe --format ctm {name}/recognizer data/test/test00.wav")
    note_quantizer(f"recognizer-{name}/quantizer")
    note_model(f"recognizer-{name}/final.1.pt")
    note_store(f"store-{name}")


def frames(dim):
    """The input of every quantizer. numpy keeps this generator's numbers the same in all its versions."""
    return np.random.RandomState(0).normal(-4, 5, (12, dim)).astype(np.float32)


def note_quantizer(name):
    from espresso_ext import load_quantizer

    quantizer = load_quantizer(OUT / name)
    codes = quantizer.encode(frames(quantizer.dim))
    RESULTS[name] = {"codes": codes.tolist(), "decoded": rounded(quantizer.decode(codes)[:, :2])}


def note_store(name):
    from espresso_ext import open_store

    RESULTS[name] = {key: rounded(rows[::8, :2]) for key, rows in open_store(OUT / name).items()}


def note_model(name):
    from espresso_ext.acoustic.ensemble import Ensemble

    ensemble = Ensemble.load([OUT / name], None).with_prior(None)
    [(_, scores)] = ensemble.scores([("codes", np.arange(8)[:, None])], torch.device("cpu"))
    RESULTS[name] = rounded(scores[:, :4])


def rounded(array):
    return array.astype(float).round(4).tolist()


def first_formats():
    """This commit has no fbank, so its classes are given noise."""
    from espresso_ext.acoustic.tdnn import Tdnn, TdnnShape
    from espresso_ext.output import Output
    from espresso_ext.spec import FrameSpec
    from espresso_ext.store import StoreWriter

    from espresso_ext.acoustic.model import AcousticModel

    def write_noise(out):
        writer, spec = StoreWriter(out.work, "float32", 4), FrameSpec("noise", "0" * 16, 1, 4, 0.02)
        writer.write(0, [("noise", np.random.RandomState(1).normal(-4, 5, (100, 4)))])
        writer.finish(1, {"spec": spec.to_dict()})
        return {"summary": "noise"}

    Output(Path("feats"), "dump_features", {}, {}).make(write_noise)
    step("train_quantizer --codebook-size 8 feats kmeans")
    keep("kmeans", "quantizer")
    note_quantizer("quantizer")
    tokens = FrameSpec.from_dict(json.loads(Path("kmeans/quantizer.json").read_text())["tokens"])
    network = Tdnn(TdnnShape(4, 1, 8, [6], [3], [1], 4, 2)).eval()
    model = AcousticModel(network, torch.tensor([0.1, 0.2, 0.3, 0.4]), tokens, "0" * 16)
    model.save(OUT / "final.pt")
    RESULTS["final.pt"] = rounded(model.log_likelihoods(np.arange(8)[:, None]))


def third_model_format():
    """The first release's model, as this commit saves it."""
    from espresso_ext.acoustic.model import load_model

    load_model(HERE / "33e380d/recognizer-plain/final.1.pt").save(OUT / "final.pt")
    note_model("final.pt")


def release(has_penalty):
    make_corpus()
    make_targets()
    for name in ("train", "dev", "test"):
        step(f"dump_features --encoder fbank --dtype float16 data/{name} feats/{name}")
    step("train_quantizer --codebook-size 8 feats/train kmeans")
    make_recognizer("plain", "kmeans")
    if has_penalty:
        make_recognizer("penalty", "kmeans", "--duration-penalty 0.5")
        return
    keep("feats/test", "store-features")
    note_store("store-features")
    for kind, options in {"mvq": "", "repcodec": "--width 4 --steps 5"}.items():
        step(f"train_quantizer --type {kind} --num-codebooks 2 --codebook-size 4 {options} feats/train {kind}")
        keep(kind, f"quantizer-{kind}")
        note_quantizer(f"quantizer-{kind}")


def second_release():
    from espresso_ext import fit_quantizer

    release(has_penalty=True)
    noise = np.random.RandomState(1).normal(-4, 5, (200, 4))
    streams = fit_quantizer(noise, codebook_size=4, num_streams=2)
    streams.duration_penalty = 0.5
    mvq = fit_quantizer(noise, "mvq", codebook_size=4, num_codebooks=2)
    mvq.beam = 2
    for name, quantizer in {"quantizer-streams": streams, "quantizer-beam": mvq}.items():
        quantizer.save(name)
        keep(name, name)
        note_quantizer(name)


def clipping_quantizer():
    from espresso_ext import fit_quantizer

    noise = np.random.RandomState(1).normal(-4, 1, (200, 4))
    noise[::20] *= 50
    fit_quantizer(noise, "repcodec", codebook_size=4, width=4, steps=5).save("clipping")
    keep("clipping", "quantizer-clipping")
    note_quantizer("quantizer-clipping")


def saved_tokenizer():
    from espresso_ext import Tokenizer

    shutil.copytree(HERE / "39218e7/recognizer-plain/quantizer", "kmeans")
    step(f"tokenize_audio kmeans {HERE}/tones.wav tokens")
    convert = "utils/convert_store.py --to text --dedup --bpe-size 12 tokens short"
    subprocess.check_call([sys.executable, *convert.split()])
    Tokenizer.load("kmeans", dedup=True, bpe="short/bpe.model").save("tokenizer")
    keep("tokenizer", "tokenizer")
    RESULTS["tokenizer"] = list(map(int, Path("short/tokens.txt").read_text().split()[1:]))


def whole_recognizer():
    make_corpus(dev_words=1)  # This commit refuses a dev set that sounds like test.
    make_targets()
    for name in ("train", "dev", "test"):
        step(f"dump_features --encoder fbank --dtype float16 data/{name} feats/{name}")
    step("train_quantizer --codebook-size 8 feats/train kmeans")
    make_recognizer("plain", "kmeans")


MAKERS = {
    "607abc6": first_formats,
    "33e380d": lambda: release(has_penalty=False),
    "99d6f47": third_model_format,
    "39218e7": second_release,
    "1a1a61d": clipping_quantizer,
    "01c1b0a": saved_tokenizer,
    "c1a04dc": whole_recognizer,
}

if __name__ == "__main__":
    commit = sys.argv[1]
    os.environ["PYTHONPATH"] = sys.path[0] = str(Path.cwd())
    (OUT := HERE / commit).mkdir()
    torch.manual_seed(0)
    MAKERS[commit]()
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in RESULTS.items())
    (OUT / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
