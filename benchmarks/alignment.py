#!/usr/bin/env python3
"""Alignment and segmentation on long recordings that are joined from a finished recipe's held-out utterances.

faults      where the words are put and which sentences are kept, given a transcript with 5% of its words wrong, one
            sentence missing and one that was never spoken
boundaries  the first and last boundary of each utterance, beside those of Montreal Forced Aligner (MFA)
length      time and memory for an hour in one file, against 6 minutes, with the first recognizer

docs/benchmarks.md has the figures.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
from more_itertools import chunked
from praatio.textgrid import openTextgrid

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.lm.lexicon import read_lexicon
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.home import ROOT

RATE = 16000
PARTS = ("faults", "boundaries", "length")


class Said(NamedTuple):
    """An utterance in a joined recording."""

    start: float
    end: float
    words: list[str]


class Line(NamedTuple):
    """A sentence of a transcript, and the utterance that it stands for, if it was spoken."""

    words: list[str]
    said: Said | None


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


def align(recognizer: str, corpus: Path) -> tuple[float, float]:
    shutil.rmtree(out := corpus.with_name(f"{corpus.name}-aligned"), ignore_errors=True)
    return run(sys.executable, ROOT / "steps/align_text.py", "--format", "json", recognizer, corpus, out)


def aligned_words(corpus: Path, name: str = "story") -> list[dict]:
    return json.loads((corpus.with_name(f"{corpus.name}-aligned") / f"{name}.json").read_text())["words"]


def share_inside(said: list[Said], words: list[dict]) -> float:
    """A word may pass the edge of its utterance by 50 ms."""
    owners = [each for each in said for _ in each.words]
    pairs = zip(owners, words, strict=True)
    inside = (w["start"] is not None and it.start - 0.05 <= w["start"] and w["end"] <= it.end + 0.05 for it, w in pairs)
    return sum(inside) / len(words)


def faulty_text(said: list[Said], seconds: float, unspoken: int, seed: int = 0) -> list[Line]:
    """A transcript with 5% of its words changed, and a sentence of `unspoken` words too many in its second half.

    In its first half it lacks as many sentences as last `seconds`, and at least one. The wrong words are drawn from
    the true ones, so the recognizer knows them all.
    """
    random, true = np.random.default_rng(seed), [word for each in said for word in each.words]
    text = list(true)
    for position in random.choice(len(true), round(len(true) / 20), replace=False):
        text[position] = str(random.choice([word for word in true if word != true[position]]))
    words = iter(text)
    lines = [Line([next(words) for _ in each.words], each) for each in said]
    first, extra = random.integers(len(said) // 4, size=2) + np.array([1, 5]) * len(said) // 8
    stop = first + int(np.searchsorted(np.cumsum([each.end - each.start for each in said[first:]]), seconds)) + 1
    added = Line([str(word) for word in random.choice(true, unspoken)], None)
    return [*lines[:first], *lines[stop:extra], added, *lines[max(stop, extra) :]]


def is_kept_whole(line: Line, data: DataDir) -> bool:
    """Whether an utterance has exactly the sentence's words, and its middle lies in the sentence's speech."""
    text = data.text()
    return any(
        line.said.start < (audio.start + (audio.end or 0)) / 2 < line.said.end
        and " ".join(text[key]).lower() == " ".join(line.words).lower()
        for key, audio in data.audio.items()
        if line.said
    )


def measure_faults(recognizer: str, data: DataDir, scratch: Path, seed: int = 0) -> dict[str, float]:
    corpus, cut = scratch / "faulty", scratch / "faulty-cut"
    lines = faulty_text(story(data, corpus), 0, 6, seed)
    write_lines(corpus / "story.txt", (" ".join(line.words) for line in lines))
    align(recognizer, corpus)
    shutil.rmtree(cut, ignore_errors=True)
    run(sys.executable, ROOT / "steps/segment_recordings.py", "--align-with", recognizer, corpus, cut)

    words = list(zip((line for line in lines for _ in line.words), aligned_words(corpus), strict=True))
    spoken = [line.said._replace(words=line.words) for line in lines if line.said]
    kept: dict[bool, list[bool]] = {True: [], False: []}
    for line in lines:
        if line.said:
            kept[line.words == line.said.words].append(is_kept_whole(line, DataDir(cut)))
    return {
        "spoken words inside their utterance": share_inside(spoken, [word for line, word in words if line.said]),
        "unspoken words listed": mean(word["start"] is None for line, word in words if not line.said),
        "untouched sentences kept": mean(kept[True]),
        "sentences with a wrong word kept": mean(kept[False]),
    }


def trimmed(samples: np.ndarray) -> np.ndarray:
    """The speech is the sound within 30 dB of the peak, and 10 dB above the quietest tenth, in steps of 5 ms.

    A click or breath that lies over 150 ms from other sound, and stays 15 dB below the peak or lasts under 80 ms, is
    not part of it.
    """
    power = samples[: len(samples) // 80 * 80].reshape(-1, 80).var(1)
    loud = np.flatnonzero(power > max(power.max() / 1000, 10 * np.quantile(power, 0.1)))
    sounds = np.split(loud, np.flatnonzero(np.diff(loud) > 30) + 1)
    speech = [steps for steps in sounds if len(steps) >= 16 and power[steps].max() > power.max() / 32] or sounds
    return samples[80 * speech[0][0] : 80 * (speech[-1][-1] + 1)]


def joined_utterances(data: DataDir, folder: Path) -> dict[str, list[Said]]:
    """Each utterance once, trimmed, in recordings of up to five of one speaker. Half of them follow a pause."""
    random, text, speakers, recordings = np.random.default_rng(0), data.text(), data.speakers(), {}
    for speaker in sorted(set(speakers.values())):
        for number, keys in enumerate(chunked((key for key in data.audio if speakers[key] == speaker), 5)):
            pauses = [0.25, *(random.uniform(0.2, 0.5) * random.integers(2) for _ in keys[1:])]
            utterances, name = [(trimmed(data.audio[key].read(RATE)), text[key]) for key in keys], f"{speaker}{number}"
            recordings[name] = join(utterances, pauses, folder / speaker / f"{name}.wav")
    return recordings


def train_mfa(mfa: Path, data: Path, folder: Path) -> None:
    """On the recipe's training set and lexicon, with MFA's default settings."""
    train = DataDir(data / "train")
    text, speakers = train.text(), train.speakers()
    for key, audio in train.audio.items():
        write_lines(transcript := folder / "train" / speakers[key] / f"{key}.lab", [" ".join(text[key]).lower()])
        soundfile.write(transcript.with_suffix(".wav"), audio.read(RATE), RATE)
    entries = [(word, phones) for word, each in read_lexicon(data / "dict/lexicon.txt").items() for phones in each]
    write_lines(folder / "lexicon.dict", (f"{word.lower()}\t{' '.join(phones)}" for word, phones in entries))
    seconds = run_mfa(mfa, folder, "train", folder / "train", folder / "lexicon.dict", folder / "model.zip")
    print(f"MFA trained in {seconds:.0f} CPU s", flush=True)


def run_mfa(mfa: Path, folder: Path, action: str, *arguments: Path) -> float:
    variables = {"PATH": f"{mfa.parent}:{os.environ['PATH']}", "MFA_ROOT_DIR": str(folder.absolute() / "root")}
    return run(mfa, action, "--clean", "--num_jobs", 1, *arguments, variables=variables)[0]


def boundary_errors(truth: dict[str, list[Said]], times: dict[str, list]) -> np.ndarray:
    """The seconds by which each utterance's start and end are missed. A word with no times is as wrong as can be."""
    errors = []
    for name, said in truth.items():
        stops = np.cumsum([len(each.words) for each in said])
        words = np.array(times.get(name, [(None, None)] * stops[-1]), float)
        errors += [words[[0, *stops[:-1]], 0] - [each.start for each in said]]
        errors += [words[stops - 1, 1] - [each.end for each in said]]
    return np.nan_to_num(np.abs(np.concatenate(errors)), nan=np.inf)


def measure_boundaries(recognizers: list[str], data: DataDir, mfa: Path | None, scratch: Path) -> None:
    shutil.rmtree(corpus := scratch / "trimmed", ignore_errors=True)
    truth = joined_utterances(data, corpus)
    print(f"boundaries of {sum(map(len, truth.values()))} utterances")
    print("| tool | within 25 ms | within 50 ms | within 100 ms | median, ms | CPU s |\n|---|---|---|---|---|---|")

    def show(tool: str, seconds: float, times: dict[str, list]) -> None:
        errors = boundary_errors(truth, times)
        shares = " | ".join(f"{np.mean(errors <= limit):.1%}" for limit in (0.025, 0.05, 0.1))
        print(f"| {tool} | {shares} | {1000 * np.median(errors):.0f} | {seconds:.0f} |", flush=True)

    for each in recognizers:
        seconds, _ = align(each, corpus)
        show(each, seconds, {name: [(w["start"], w["end"]) for w in aligned_words(corpus, name)] for name in truth})
    if mfa:
        folder, out = scratch / "mfa", scratch / "trimmed-mfa"
        shutil.rmtree(out, ignore_errors=True)
        seconds = run_mfa(mfa, folder, "align", corpus, folder / "lexicon.dict", folder / "model.zip", out)
        tiers = {file.stem: openTextgrid(str(file), False).getTier("words") for file in out.rglob("*.TextGrid")}
        show("MFA", seconds, {name: [each[:2] for each in tier.entries] for name, tier in tiers.items()})


def measure_length(recognizer: str, data: DataDir, scratch: Path) -> None:
    for minutes in (6, 60):
        said = story(data, corpus := scratch / f"minutes{minutes}", 60 * minutes)
        seconds, gigabytes = align(recognizer, corpus)
        inside = share_inside(said, aligned_words(corpus))
        print(f"{said[-1].end / 60:.0f} minutes: {seconds:.0f} CPU s, {gigabytes:.2f} GB, {inside:.2%} inside")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--parts", default=",".join(PARTS), help="what to measure")
    parser.add_argument("--set", default="test", help="the data dir whose utterances are joined")
    parser.add_argument("--seed", type=int, default=0, help="chooses the transcript's faults")
    parser.add_argument(
        "--mfa", type=Path, help="the program mfa; its model is trained once, and kept in the scratch dir"
    )
    parser.add_argument("data", type=Path, help="the recipe's data/")
    parser.add_argument("recognizers", nargs="+", help="what align_text.py aligns with")
    parser.add_argument("scratch", type=Path)
    args = parser.parse_args()
    parts, data = args.parts.split(","), DataDir(args.data / args.set)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    if "boundaries" in parts:
        if args.mfa and not (args.scratch / "mfa/model.zip").exists():
            train_mfa(args.mfa, args.data, args.scratch / "mfa")
        measure_boundaries(args.recognizers, data, args.mfa, args.scratch)
    for recognizer in args.recognizers if "faults" in parts else []:
        shares = measure_faults(recognizer, data, args.scratch, args.seed)
        print(f"{recognizer}: {', '.join(f'{what} {share:.1%}' for what, share in shares.items())}", flush=True)
    if "length" in parts:
        measure_length(args.recognizers[0], data, args.scratch)


if __name__ == "__main__":
    cli.run(main)
