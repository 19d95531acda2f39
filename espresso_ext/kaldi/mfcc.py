"""The GMM's features: MFCCs less each speaker's mean, in one archive a job."""

import subprocess
import zlib
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile

from espresso_ext.data.audio import Audio, audio_ids
from espresso_ext.data.datadir import DataDir, speaker_table
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, digest_files
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, finished, read_record
from espresso_ext.runtime.sharding import split
from espresso_ext.stores.filling import describe

FRAME_SHIFT = 0.01
_FRAME_LENGTH = 0.025


class Mfcc:
    """The output of `make_mfcc`. Steps that read it run one job for each of its parts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lengths = {
            utterance: int(frames)
            for utterance, frames in read_table(finished(path, "utt2num_frames", "the MFCCs", 2), "id frames").items()
        }
        record = read_record(path)
        self.id: str = record["result"]["id"]
        self.sample_rate: int = record["result"]["sample_rate"]
        self.parts = [
            list(read_table(path / f"feats.{job}.scp", "id place"))
            for job in range(1, record["result"]["num_parts"] + 1)
        ]

    def pipe(self) -> str:
        """A command that writes this job's features, with deltas."""
        return f"add-deltas ark:- ark:- <{quote(self.path)}/feats.$JOB.ark"


def make_mfcc(data: DataDir, out_dir: Path, sample_rate: int, jobs: Jobs) -> Result:
    speakers = data.speakers()

    def build(out: Output) -> Result:
        require_kaldi()
        seconds = {key: value for key, value in data.durations().items() if value >= _FRAME_LENGTH}
        parts = split(seconds, jobs.nj)
        calls = [([data.audio[key] for key in part], sample_rate, out.work, job) for job, part in enumerate(parts, 1)]
        lengths = {key: frames for part in jobs.call(out, _compute, calls) for key, frames in part.items()}
        if not lengths:
            raise EspressoError(f"no utterance of {data.path} is as long as one frame.", "Check its audio.")
        write_table(out.work / ".utt2spk", {key: speakers[key] for key in lengths})
        write_table(out.work / ".spk2utt", speaker_table({key: speakers[key] for key in lengths}))
        raw = " ".join(f".raw.{job}.scp" for job in range(1, len(parts) + 1))
        jobs.shell(
            out, "cmvn", f"cat {raw} >.raw.scp\ncompute-cmvn-stats --spk2utt=ark:.spk2utt scp:.raw.scp ark:.cmvn"
        )
        script = """apply-cmvn --utt2spk=ark:.utt2spk ark:.cmvn ark:.raw.$JOB.ark ark:- |
  copy-feats --compress=true ark:- ark,scp:feats.$JOB.ark,feats.$JOB.scp"""
        for stale in out.work.glob("feats.*"):
            stale.unlink()
        jobs.shell(out, "normalise", script, len(parts))
        lengths = {key: lengths.get(key, 0) for key in data.audio}
        write_table(out.work / "utt2num_frames", lengths)
        identity = digest_files(*(out.work / f"feats.{job}.ark" for job in range(1, len(parts) + 1)))
        facts = {"id": identity, "num_parts": len(parts), "sample_rate": sample_rate}
        return describe(lengths, f"MFCCs at {sample_rate} Hz") | facts

    audio, formerly = audio_ids(data.audio.values())
    inputs = {"audio": audio, "speakers": digest(speakers)}
    return Output(out_dir, "make_mfcc", {"sample_rate": sample_rate}, inputs, {"audio": formerly}).make(build)


def _compute(utterances: list[Audio], rate: int, folder: Path, job: int) -> dict[str, int]:
    """Feed Kaldi an archive of waveforms, and return the frame count of each that has a frame."""
    options = [f"--sample-frequency={rate}", "--use-energy=false", "--dither=0"]
    command = ["compute-mfcc-feats", *options, "ark:-", f"ark,scp:.raw.{job}.ark,.raw.{job}.scp"]
    lengths = {}
    with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, cwd=folder) as kaldi:
        assert kaldi.stdin
        for audio in utterances:
            samples = audio.read(rate)
            frames = (len(samples) - int(_FRAME_LENGTH * rate)) // int(FRAME_SHIFT * rate) + 1
            if frames > 0:
                lengths[audio.utterance] = frames
                kaldi.stdin.write(f"{audio.utterance} ".encode() + _dithered_wav(samples, rate, audio.utterance))
    if kaldi.returncode:
        raise SystemExit(kaldi.returncode)
    return lengths


def _dithered_wav(samples: np.ndarray, rate: int, utterance: str) -> bytes:
    """Kaldi's own dither would depend on the utterances before this one, and so on --nj."""
    noise = np.random.default_rng(zlib.crc32(utterance.encode())).standard_normal(len(samples), np.float32)
    wav = BytesIO()
    soundfile.write(wav, (samples * 32768 + noise).round().clip(-32768, 32767).astype(np.int16), rate, format="WAV")
    return wav.getvalue()
