"""Speed perturbation (Ko et al., 2015): slower and faster copies of the training audio."""

from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.datadir import DataDir, Tables, keyed_by, read_tables, write_tables
from espresso_ext.data.tools.flac import write_flac
from espresso_ext.runtime.errors import some
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import plan_shards

_MEASURED_AGAIN = ("wav.scp", "segments", "utt2dur", "reco2dur")
_UNTRUE_OF_COPIES = ("utt2num_frames", "feats.scp", "vad.scp", "cmvn.scp", "reco2file_and_channel")


class _Copy(NamedTuple):
    """The recording and the times of an utterance's copy at one speed."""

    utterance: str
    speed: float
    recording: str
    start: float
    end: float


def perturb_speed(data: DataDir, speeds: list[float], out_dir: Path, jobs: Jobs) -> Result:
    """Write a data dir with a copy of each utterance at each speed.

    The copies are segments of long FLAC files. Their ids get Kaldi's prefixes, such as `sp0.9-`.
    """
    tables = read_tables(data.path)
    essential = {"utt2spk": data.speakers(), "text": {key: " ".join(words) for key, words in data.text().items()}}
    carried = {name: tables[name] for name in tables if name not in _MEASURED_AGAIN + _UNTRUE_OF_COPIES} | essential
    of_recordings = [table for name, table in carried.items() if keyed_by(name) == "recording"]
    labels = {key: tuple(table.get(name) for table in of_recordings) for key, name in data.recording_of.items()}

    def build(out: Output) -> Result:
        shards = plan_shards(durations(data.audio, rough=True))
        work = [
            (f"sp{speed:g}-{number:05d}", speed, {data.audio[key]: labels[key] for key in shard})
            for number, shard in enumerate(shards)
            for speed in speeds
        ]
        calls = [(work[job :: jobs.nj], out.work / "audio") for job in range(min(jobs.nj, len(work)))]
        copies = list(chain.from_iterable(jobs.call(out, _write, calls)))
        new = _tables_of(copies, data, carried, out_dir.absolute() / "audio")
        write_tables(out.work, {name: table for name, table in new.items() if name in tables or name == "segments"})
        left_out = [name for name in _UNTRUE_OF_COPIES if name in tables]
        return {
            "summary": f"{len(copies)} utterances, at speeds {', '.join(map(str, speeds))}",
            "warnings": [f"left out {some(left_out)}, which would not describe the copies."] if left_out else [],
        }

    tables_id = digest([carried, sorted(tables), str(out_dir.absolute())], data.files(*tables))
    inputs = {"audio": data.audio_id(), "tables": tables_id}
    return Output(out_dir, "perturb_speed", {"speeds": speeds}, inputs, editable=True).make(build)


def _write(work: list[tuple[str, float, dict[Audio, tuple]]], folder: Path) -> list[_Copy]:
    """Write each shard at its speed. Utterances share a file if they agree in sample rate and in reco2* labels."""
    copies = []
    for name, speed, shard in work:
        groups = defaultdict(list)
        for audio, labels in shard.items():
            groups[audio.header()[1], labels].append(audio)
        for number, ((rate, _), utterances) in enumerate(groups.items()):
            ends = write_flac(folder / f"{name}-{number}.flac", utterances, rate, speed)
            for audio, start, end in zip(utterances, [0, *ends], ends, strict=False):
                copies.append(_Copy(audio.utterance, speed, f"{name}-{number}", start / rate, end / rate))
    return copies


def _tables_of(copies: list[_Copy], data: DataDir, carried: Tables, audio_dir: Path) -> Tables:
    """The copies' wav.scp, segments and durations, and the `carried` tables with the copies' ids."""
    new: Tables = {name: {} for name in (*_MEASURED_AGAIN, *carried)}
    for key, speed, recording, start, end in copies:
        prefix, speaker = f"sp{speed:g}-" if speed != 1 else "", carried["utt2spk"][key]
        renamed = {
            "utterance": (key, prefix + key),
            "speaker": (speaker, prefix + speaker),
            "recording": (data.recording_of[key], recording),
        }
        for name, table in carried.items():
            old_key, new_key = renamed[keyed_by(name)]
            if old_key in table:
                new[name][new_key] = table[old_key]
        new["utt2spk"][prefix + key] = prefix + speaker
        new["wav.scp"][recording] = str(audio_dir / f"{recording}.flac")
        new["segments"][prefix + key] = f"{recording} {start:.7f} {end:.7f}"
        new["utt2dur"][prefix + key], new["reco2dur"][recording] = f"{end - start:.4f}", f"{end:.4f}"
    return new
