"""Speed perturbation (Ko et al., 2015): slower and faster copies of the training audio."""

from itertools import chain
from pathlib import Path

import soundfile

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir, Tables, write_tables
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import plan_shards


def perturb_speed(data: DataDir, speeds: list[float], out_dir: Path, jobs: Jobs) -> Result:
    """The copies are segments of long FLAC files in the new data dir. Their ids start as Kaldi's do: `sp0.9-`."""
    given = {"utt2spk": data.speakers(), "text": {key: " ".join(words) for key, words in data.text().items()}}

    def build(out: Output) -> Result:
        shards = [[data.audio[key] for key in shard] for shard in plan_shards(data.durations())]
        work = [(f"sp{speed:g}-{number:05d}", speed, shard) for number, shard in enumerate(shards) for speed in speeds]
        calls = [(work[job :: jobs.nj], out.work / "audio") for job in range(min(jobs.nj, len(work)))]
        tables: Tables = {"wav.scp": {}, "segments": {}, "utt2spk": {}, "text": {}}
        for speed, key, recording, start, end in chain.from_iterable(jobs.call(out, _write, calls)):
            prefix = f"sp{speed:g}-" if speed != 1 else ""
            tables["wav.scp"][recording] = str(out_dir.absolute() / f"audio/{recording}.flac")
            tables["segments"][prefix + key] = f"{recording} {start:.7f} {end:.7f}"
            tables["utt2spk"][prefix + key] = prefix + given["utt2spk"][key]
            tables["text"][prefix + key] = given["text"][key]
        write_tables(out.work, tables)
        return {"summary": f"{len(tables['text'])} utterances, at speeds {', '.join(map(str, speeds))}"}

    inputs = {"audio": data.audio_id(), "tables": digest([given, str(out_dir.absolute())])}
    return Output(out_dir, "perturb_speed", {"speeds": speeds}, inputs).make(build)


def _write(work: list[tuple[str, float, list[Audio]]], folder: Path) -> list[tuple[float, str, str, float, float]]:
    """Audio that is read at a lower rate than it is then played at sounds faster. A shard has a file for each rate."""
    folder.mkdir(exist_ok=True)
    segments = []
    for name, speed, shard in work:
        rates = [audio.header()[1] for audio in shard]
        for rate in set(rates):
            with soundfile.SoundFile(folder / f"{name}-{rate}.flac", "w", rate, 1, "PCM_16") as copy:
                for audio in (audio for audio, own in zip(shard, rates, strict=True) if own == rate):
                    start = copy.frames
                    for block in audio.blocks(round(rate / speed)):
                        copy.write(block.clip(-1, 1))
                    if copy.frames == start:  # A segment cannot be empty.
                        copy.write([0.0])
                    segments.append((speed, audio.utterance, f"{name}-{rate}", start / rate, copy.frames / rate))
    return segments
