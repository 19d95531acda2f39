#!/usr/bin/env python3
"""Alignment and segmentation on long recordings that are joined from a finished recipe's held-out utterances.

inside      how many words lie inside their true utterance, given the exact transcript
faults      what segmentation keeps, and how well confidences tell wrong words, given a faulty transcript
boundaries  word boundaries against those of Montreal Forced Aligner, on single words that are trimmed and joined
length      time and memory for three hours in one file, against 18 minutes

docs/benchmarks.md has the figures.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
from praatio.textgrid import openTextgrid
from rapidfuzz.distance import Levenshtein
from sklearn.metrics import roc_auc_score

from espresso_ext import cli
from espresso_ext.alignment.models import Models
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.forced import lang_lexicon
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.home import ROOT

RATE = 16000
PARTS = ("inside", "faults", "boundaries", "length")


class Said(NamedTuple):
    """An utterance in a joined recording."""

    start: float
    end: float
    words: list[str]


def join(utterances: Sequence[tuple[np.ndarray, list[str]]], pauses: Sequence[float], file: Path) -> list[Said]:
    """Write a recording and its transcript. The pause before each utterance is digital silence and noise in turn."""
    file.parent.mkdir(parents=True, exist_ok=True)
    random, said = np.random.default_rng(0), []
    with soundfile.SoundFile(file, "w", RATE, 1) as sound:
        for number, ((samples, words), pause) in enumerate(zip(utterances, pauses, strict=True)):
            sound.write(random.normal(0, 3e-4 * (number % 2), round(pause * RATE)))
            said.append(Said(sound.frames / RATE, (sound.frames + len(samples)) / RATE, words))
            sound.write(samples)
        sound.write(np.zeros(RATE // 4))
    write_lines(file.with_suffix(".txt"), (" ".join(each.words) for each in said))
    return said


def story(data: DataDir, folder: Path, seconds: float = 0) -> list[Said]:
    """The utterances with pauses of 0.2 to 2 s, once, or over and over for about so many seconds."""
    text = data.text()
    utterances = [(audio.read(RATE), text[key]) for key, audio in data.audio.items() if audio.duration() > 0.1]
    count = round(seconds / np.mean([len(samples) / RATE + 1.1 for samples, _ in utterances])) or len(utterances)
    pauses = np.random.default_rng(0).uniform(0.2, 2, count).tolist()
    return join([utterances[number % len(utterances)] for number in range(count)], pauses, folder / "story.wav")


def run(*command: object, variables: dict[str, str] | None = None) -> tuple[float, float]:
    """The CPU seconds of a command, and the most gigabytes that all its processes held at once."""
    before, peak = os.times(), 0
    with psutil.Popen(list(map(str, command)), stdout=sys.stderr, env=os.environ | (variables or {})) as process:
        while process.poll() is None:
            family = [process, *process.children(recursive=True)]
            sizes = (psutil.Process.as_dict(each, ["memory_info"]) for each in family if each.is_running())
            try:
                peak = max(peak, sum(each["memory_info"].rss for each in sizes if each["memory_info"]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed.")
    return sum(os.times()[2:4]) - sum(before[2:4]), peak / 1e9


def align(experiment: Path, corpus: Path) -> tuple[float, float]:
    shutil.rmtree(out := corpus.with_name(f"{corpus.name}-aligned"), ignore_errors=True)
    return run(sys.executable, ROOT / "steps/align_text.py", "--format", "json", experiment, corpus, out)


def aligned_words(corpus: Path, name: str = "story") -> list[dict]:
    return json.loads((corpus.with_name(f"{corpus.name}-aligned") / f"{name}.json").read_text())["words"]


def share_inside(said: list[Said], words: list[dict]) -> float:
    """A word may pass the edge of its utterance by 50 ms."""
    owners = [each for each in said for _ in each.words]
    pairs = zip(owners, words, strict=True)
    inside = (w["start"] is not None and it.start - 0.05 <= w["start"] and w["end"] <= it.end + 0.05 for it, w in pairs)
    return sum(inside) / len(words)


def faulty_text(said: list[Said], seconds: float, unspoken: int, seed: int = 0) -> list[tuple[str, int | None]]:
    """Each word of a transcript, with its position among the true words if it is right.

    It has 5% of the words changed, lacks `seconds` of speech a third of the way in, and has `unspoken` words too many
    at two thirds. The wrong words are drawn from the true ones, so the recognizer knows them all.
    """
    random, true = np.random.default_rng(seed), [word for each in said for word in each.words]
    text: list[tuple[str, int | None]] = list(zip(true, range(len(true)), strict=True))
    for position in random.choice(len(true), round(len(true) / 20), replace=False):
        text[position] = (str(random.choice([word for word in true if word != true[position]])), None)
    starts, first = np.cumsum([0, *(len(each.words) for each in said)]), len(said) // 3
    stop = first + int(np.searchsorted(np.cumsum([each.end - each.start for each in said[first:]]), seconds)) + 1
    extra = starts[max(2 * len(said) // 3, min(stop + 2, len(said)))]
    added = [(str(word), None) for word in random.choice(true, unspoken)]
    return [*text[: starts[first]], *text[starts[stop] : extra], *added, *text[extra:]]


def kept_and_wrong(data: DataDir, text: list[tuple[str, int | None]], truth: list[dict]) -> tuple[float, float]:
    """The share of the rightly transcribed words' time that was kept, and the word error rate of the kept text.

    `truth` is the alignment of the exact transcript. An utterance really has the words whose middles it covers.
    """
    starts, ends = (np.array([word[side] or 0 for word in truth]) for side in ("start", "end"))
    covered, errors, kept = np.zeros(len(truth)), 0, data.text()
    for key, audio in data.audio.items():
        covered += (np.minimum(ends, audio.end or 0) - np.maximum(starts, audio.start)).clip(0)
        within = np.flatnonzero((audio.start < (starts + ends) / 2) & ((starts + ends) / 2 < (audio.end or 0)))
        errors += Levenshtein.distance([truth[n]["word"].lower() for n in within], [w.lower() for w in kept[key]])
    right = [position for _, position in text if position is not None]
    return covered[right].sum() / (ends - starts)[right].sum(), errors / sum(map(len, kept.values()))


def measure_faults(experiment: Path, said: list[Said], scratch: Path, seeds: int) -> None:
    corpus, cut = scratch / "faulty", scratch / "faulty-cut"
    for seed in range(seeds):
        text = faulty_text(said, 60, 50, seed)
        write_lines(corpus / "story.txt", [" ".join(word for word, _ in text)])
        shutil.copyfile(scratch / "exact/story.wav", corpus / "story.wav")
        shutil.rmtree(cut, ignore_errors=True)
        run(sys.executable, ROOT / "steps/segment_recordings.py", "--align-with", experiment, corpus, cut)
        kept, wrong = kept_and_wrong(DataDir(cut), text, aligned_words(scratch / "exact"))
        print(f"faults, seed {seed}: kept {kept:.1%} of the rightly transcribed speech, with {wrong:.2%} errors")
    align(experiment, corpus)
    timed = [
        (at is not None, w["confidence"]) for (_, at), w in zip(text, aligned_words(corpus), strict=True) if w["phones"]
    ]
    is_right, confidence = map(np.array, zip(*timed, strict=True))
    means = f"{confidence[is_right].mean():.2f} for right words and {confidence[~is_right].mean():.2f} for wrong ones"
    print(f"confidence: {means}; area under the ROC curve {roc_auc_score(is_right, confidence):.3f}")


def trimmed(samples: np.ndarray) -> np.ndarray:
    """The word is the sound within 30 dB of the peak, and 10 dB above the quietest tenth, in steps of 5 ms.

    A click or breath that lies over 150 ms away is not part of it.
    """
    power = samples[: len(samples) // 80 * 80].reshape(-1, 80).var(1)
    loud = np.flatnonzero(power > max(power.max() / 1000, 10 * np.quantile(power, 0.1)))
    loud = max(np.split(loud, np.flatnonzero(np.diff(loud) > 30) + 1), key=lambda steps: power[steps].sum())
    return samples[80 * loud[0] : 80 * (loud[-1] + 1)]


def joined_words(data: DataDir, folder: Path, count: int = 20) -> dict[str, list[Said]]:
    """Recordings of 10 single words each. Half of the words follow a pause, and the others follow at once."""
    random, text = np.random.default_rng(0), data.text()
    words = [(trimmed(audio.read(RATE)), text[key]) for key, audio in data.audio.items() if len(text[key]) == 1]
    recordings = {}
    for name in (f"{data.path.name}{number}" for number in range(count)):
        pauses = [0.25, *(random.uniform(0.2, 0.5, 9) * random.integers(2, size=9))]
        chosen = [words[number] for number in random.integers(len(words), size=10)]
        recordings[name] = join(chosen, pauses, folder / name / f"{name}.wav")
    return recordings


def train_mfa(mfa: Path, train: DataDir, experiment: Path, folder: Path) -> None:
    """On the experiment's training set and lexicon, with MFA's default settings."""
    text, speakers = train.text(), train.speakers()
    for key, audio in train.audio.items():
        write_lines(transcript := folder / "train" / speakers[key] / f"{key}.lab", [" ".join(text[key]).lower()])
        soundfile.write(transcript.with_suffix(".wav"), audio.read(RATE), RATE)
    entries = [(word, phones) for word, each in lang_lexicon(Models.find(experiment).lang).items() for phones in each]
    write_lines(folder / "lexicon.dict", (f"{word.lower()}\t{' '.join(phones)}" for word, phones in entries))
    seconds = run_mfa(mfa, folder, "train", folder / "train", folder / "lexicon.dict", folder / "model.zip")
    print(f"MFA trained in {seconds:.0f} CPU s")


def run_mfa(mfa: Path, folder: Path, action: str, *arguments: Path) -> float:
    variables = {"PATH": f"{mfa.parent}:{os.environ['PATH']}", "MFA_ROOT_DIR": str(folder.absolute() / "root")}
    return run(mfa, action, "--clean", "--num_jobs", 1, *arguments, variables=variables)[0]


def measure_boundaries(experiment: Path, sets: list[DataDir], mfa: Path | None, scratch: Path) -> None:
    corpus = scratch / "words"
    shutil.rmtree(corpus, ignore_errors=True)
    truth = {data.path.name: joined_words(data, corpus) for data in sets}
    names = [name for recordings in truth.values() for name in recordings]
    seconds = {"espresso-ext": align(experiment, corpus)[0]}
    found = {"espresso-ext": {name: [(w["start"], w["end"]) for w in aligned_words(corpus, name)] for name in names}}
    if mfa:
        folder, out = scratch / "mfa", scratch / "words-mfa"
        shutil.rmtree(out, ignore_errors=True)
        seconds["MFA"] = run_mfa(mfa, folder, "align", corpus, folder / "lexicon.dict", folder / "model.zip", out)
        grids = {file.stem: openTextgrid(str(file), False) for file in out.rglob("*.TextGrid")}
        found["MFA"] = {name: [each[:2] for each in grid.getTier("words").entries] for name, grid in grids.items()}
    print("| words of | tool | within 25 ms | within 50 ms | median, ms | CPU s, all sets |\n|---|---|---|---|---|---|")
    for name, recordings in truth.items():
        for tool, times in found.items():  # A word with no times is as wrong as can be.
            pairs = (
                np.array(times.get(key, np.nan), float) - [it[:2] for it in said] for key, said in recordings.items()
            )
            errors = np.nan_to_num(np.abs(np.concatenate(list(pairs))), nan=np.inf)
            shares = " | ".join(f"{np.mean(errors <= limit):.1%}" for limit in (0.025, 0.05))
            print(f"| {name} | {tool} | {shares} | {1000 * np.median(errors):.0f} | {seconds[tool]:.0f} |")


def measure_length(experiment: Path, data: DataDir, scratch: Path) -> None:
    spent = []
    for minutes in (18, 180):
        said = story(data, corpus := scratch / f"minutes{minutes}", 60 * minutes)
        seconds, gigabytes = align(experiment, corpus)
        spent.append(seconds)
        inside = share_inside(said, aligned_words(corpus))
        print(
            f"{said[-1].end / 60:.0f} minutes: {seconds:.0f} CPU s, {gigabytes:.2f} GB, {inside:.2%} inside", flush=True
        )
    print(f"length: ten times the audio takes {spent[1] / spent[0]:.1f} times as long")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--parts", default=",".join(PARTS), help="what to measure")
    parser.add_argument("--set", default="test", help="the data dir whose utterances are joined")
    parser.add_argument("--seeds", type=cli.positive, default=3, help="the number of faulty transcripts")
    parser.add_argument(
        "--mfa", type=Path, help="the program mfa; its model is trained once, and kept in the scratch dir"
    )
    parser.add_argument("data", type=Path, help="the recipe's data/")
    parser.add_argument("experiment", type=Path, help="its exp/, or one model's folder")
    parser.add_argument("scratch", type=Path)
    args = parser.parse_args()
    parts, data, train = args.parts.split(","), DataDir(args.data / args.set), DataDir(args.data / "train")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    if {"inside", "faults"} & set(parts):
        said = story(data, args.scratch / "exact")
        align(args.experiment, args.scratch / "exact")
        words = aligned_words(args.scratch / "exact")
        print(f"inside: {share_inside(said, words):.2%} of {len(words)} words", flush=True)
        if "faults" in parts:
            measure_faults(args.experiment, said, args.scratch, args.seeds)
    if "boundaries" in parts:
        if args.mfa and not (args.scratch / "mfa/model.zip").exists():
            train_mfa(args.mfa, train, args.experiment, args.scratch / "mfa")
        measure_boundaries(args.experiment, [data, train], args.mfa, args.scratch)
    if "length" in parts:
        measure_length(args.experiment, data, args.scratch)


if __name__ == "__main__":
    cli.run(main)
