"""Speed perturbation (Ko et al., 2015): slower and faster copies of the training audio."""

from pathlib import Path

import soundfile

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir, speaker_table
from espresso_ext.data.tables import write_table
from espresso_ext.files import digest
from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result


def perturb_speed(data: DataDir, speeds: list[float], out_dir: Path, jobs: Jobs) -> Result:
    """The copies are FLAC files in the new data dir. Their utterances and speakers start as Kaldi's do: `sp0.9-`."""
    tables = {"utt2spk": data.speakers(), "text": {key: " ".join(words) for key, words in data.text().items()}}

    def build(out: Output) -> Result:
        copies = [(speed, audio) for speed in speeds for audio in data.audio.values()]
        work = [
            (audio, speed, out.work / f"audio/{number // 1000}/{number}.flac")
            for number, (speed, audio) in enumerate(copies)
        ]
        jobs.call(out, _write, [(work[job :: jobs.nj],) for job in range(min(jobs.nj, len(work)))])
        rows: dict[str, dict[str, str]] = {"wav.scp": {}, "utt2spk": {}, "text": {}}
        for audio, speed, file in work:
            prefix = f"sp{speed:g}-" if speed != 1 else ""
            key = prefix + audio.utterance
            rows["wav.scp"][key] = str(out_dir.absolute() / file.relative_to(out.work))
            rows["utt2spk"][key], rows["text"][key] = (
                prefix + tables["utt2spk"][audio.utterance],
                tables["text"][audio.utterance],
            )
        for name, table in (rows | {"spk2utt": speaker_table(rows["utt2spk"])}).items():
            write_table(out.work / name, table)
        return {"summary": f"{len(work)} utterances, at speeds {', '.join(map(str, speeds))}"}

    inputs = {"audio": data.audio_id(), "tables": digest([tables, str(out_dir.absolute())])}
    return Output(out_dir, "perturb_speed", {"speeds": speeds}, inputs).make(build)


def _write(work: list[tuple[Audio, float, Path]]) -> None:
    """Audio that is read at a lower rate than it is then played at sounds faster."""
    for audio, speed, file in work:
        rate = audio.header()[1]
        file.parent.mkdir(parents=True, exist_ok=True)
        with soundfile.SoundFile(file, "w", rate, 1, "PCM_16") as copy:
            for block in audio.blocks(round(rate / speed)):
                copy.write(block.clip(-1, 1))
