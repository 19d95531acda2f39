"""The work of steps/tokenize_audio.py: from audio to a token store, with each utterance's duration."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import numpy as np
from soundfile import SoundFile

from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import write_table
from espresso_ext.encoders.feature_source import FeatureSource, Utterances
from espresso_ext.encoders.to_store import encoder_inputs, fill_from_audio, store_output
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.quantizers.tokens import finish_tokens, token_writer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.details import split_inputs, splits_of
from espresso_ext.stores.spec import FrameSpec


def tokenize_audio(
    quantizer: SavedQuantizer,
    source: FeatureSource,
    spec: FrameSpec,
    data: DataDir | Mapping[str, Audio] | Dataset,
    out_dir: Path,
    jobs: Jobs,
) -> Result:
    """A dataset's transcripts and speakers are kept with the tokens. A data dir's are not, and can be edited."""
    audio, splits = (data.audio, splits_of(data)) if isinstance(data, DataDir) else (data, {})

    def build(out: Output) -> Result:
        writer, encode = token_writer(out, spec), partial(_encode, quantizer, source, out.work)
        read = source.read if isinstance(audio, Dataset) else partial(_read_noting_duration, source, out.work)
        num_shards, filled = fill_from_audio([(out, writer)], audio, splits, read, encode, source.limit_jobs(jobs))
        if not isinstance(audio, Dataset):
            _write_tables(out.work, audio)
        result = finish_tokens(writer, num_shards, spec)
        result["warnings"] += [*filled["warnings"], *source.checkpoint.warnings]
        return filled | result | {"precisions": sorted(file.suffix[1:] for file in out.work.glob(".precision.*"))}

    settings = source.settings() | {"beam": quantizer.beam} | quantizer.penalty_setting
    settings |= audio.settings() if isinstance(audio, Dataset) else {}
    inputs = encoder_inputs(data, source.checkpoint) | {"quantizer": quantizer.fingerprint} | split_inputs(splits)
    return store_output(audio, out_dir, "tokenize_audio", settings, inputs).make(build)


def _encode(quantizer: SavedQuantizer, source: FeatureSource, work: Path, _: object, samples: Utterances) -> Utterances:
    """The precision is noted for the step's record, since a device may not have the one that was asked for."""
    model = source.load()
    (work / f".precision.{model.ops.precision}").touch()
    return source.encode(model, samples, quantizer=quantizer.load(source.device))


@dataclass(frozen=True)
class _Opened(Audio):
    sound: SoundFile = field(kw_only=True)

    def open(self) -> SoundFile:
        return self.sound


def _read_noting_duration(source: FeatureSource, work: Path, audio: Audio) -> Iterator[np.ndarray]:
    """The duration is noted while the recording is open, since asking later could decode it again."""
    audio = _Opened(**vars(audio), sound=audio.open())
    _notes(work).write(f"{audio.utterance} {audio.duration():.4f}\n".encode())
    yield from source.read(audio)


@cache
def _notes(work: Path) -> BinaryIO:
    """This job's own file. It stays open until the job ends."""
    return (work / f".seconds.{uuid4()}").open("ab", buffering=0)


def _write_tables(work: Path, audio: Mapping[str, Audio]) -> None:
    """Shards that are kept from an earlier run have no notes, and the last line of a killed job's may be cut short."""
    lines = (line for file in work.glob(".seconds.*") for line in file.read_bytes().split(b"\n")[:-1])
    seconds = dict(line.decode().split() for line in lines)
    unknown = {key: each for key, each in audio.items() if key not in seconds}
    write_table(work / "utt2dur", seconds | {key: f"{value:.4f}" for key, value in durations(unknown).items()})
    write_table(work / "utt2source", {key: each.source for key, each in audio.items()})
