"""Stage 3: a data dir's audio to a feature store."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.source import FeatureSource
from espresso_ext.errors import EspressoError
from espresso_ext.files import read_json
from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result
from espresso_ext.sharding import describe, fill_shards, plan_shards
from espresso_ext.store import StoreWriter


def dump_features(data: DataDir, source: FeatureSource, dtype: str, out_dir: Path, jobs: Jobs) -> Result:
    spec = source.spec

    def build(out: Output) -> Result:
        shards, writer = plan_shards(data.durations()), StoreWriter(out.work, dtype, spec.dim)
        file = out.work / ".choice.json"
        fill_shards(out, writer, shards, partial(_produce, source, data.audio, dtype, file), jobs)
        choice = read_json(file)
        recordings = {each.source: each for each in data.audio.values()}.values()
        heard = replace(spec, narrow_rate=source.checkpoint.narrow_rate(each.header()[1] for each in recordings))
        lengths = writer.finish(len(shards), {"spec": heard.to_dict(), "precision": choice["precision"]})
        what = f"layer {spec.layer}" if spec.layer else spec.encoder
        result = describe(lengths, "{} in {precision} ({back_end}, {device})".format(what, **choice))
        result["warnings"] += source.checkpoint.warnings
        return result | choice

    settings = source.settings() | ({"dtype": dtype} if dtype != "float32" else {})
    return Output(out_dir, "dump_features", settings, {"audio": data.audio_id(), "encoder": spec.weights}).make(build)


def _produce(
    source: FeatureSource, audio: dict[str, Audio], dtype: str, choice: Path, utterances: list[str]
) -> Iterator[Iterator[np.ndarray]]:
    features = source.features(source.load_agreed(audio, choice), [audio[key] for key in utterances])
    for utterance, pieces in zip(utterances, features, strict=True):
        yield map(partial(_fitting, utterance=utterance, dtype=dtype), pieces)


def _fitting(features: np.ndarray, utterance: str, dtype: str) -> np.ndarray:
    if dtype != "float32" and (largest := np.abs(features).max(initial=0)) > np.finfo(dtype).max:
        raise EspressoError(f"utterance {utterance}: a feature of {largest:g} overflows {dtype}.", "Store float32.")
    return features
