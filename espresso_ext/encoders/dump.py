"""Stage 3: from the audio of a data dir or a dataset to a feature store."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.feature_source import FeatureSource, Utterances
from espresso_ext.encoders.to_store import encoder_inputs, fill_from_audio, store_output
from espresso_ext.importing.shards.dataset import Dataset
from espresso_ext.runtime.files import read_json, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, make_together
from espresso_ext.runtime.values import Layers, layers_of
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.details import split_inputs, splits_of
from espresso_ext.stores.filling import describe


def dump_features(
    data: DataDir | Dataset, source: FeatureSource, dtype: str, out_dirs: dict[Layers, Path], jobs: Jobs
) -> None:
    """Fill a store for each entry of `out_dirs` in one pass of the encoder. Each is the same as if dumped alone.

    `source` is that of the deepest layer alone.
    """
    spec = source.spec
    audio, splits = (data, {}) if isinstance(data, Dataset) else (data.audio, splits_of(data))
    settings: dict[str, object] = {"dtype": dtype}
    settings |= audio.settings() if isinstance(audio, Dataset) else {}
    inputs = encoder_inputs(data, source.checkpoint) | split_inputs(splits)
    outputs = {
        layer: store_output(audio, path, "dump_features", replace(source, layer=layer).settings() | settings, inputs)
        for layer, path in out_dirs.items()
    }

    def build(stale: list[Output]) -> list[Result]:
        layers = [layer for layer, out in outputs.items() if out in stale]
        writers = [StoreWriter(outputs[layer].work, dtype, spec.dim * len(layers_of(layer))) for layer in layers]
        choice_file = stale[0].work / ".choice.json"
        # If an earlier run's shards are kept, the new ones must have the same precision.
        if kept := next(filter(None, (out.earlier() for out in outputs.values())), None):
            write_json(choice_file, {name: kept["result"][name] for name in ("precision", "back_end", "device")})
        is_resumed = bool(kept) or any(stale[0].work.glob("[!.]*.bin"))
        # Only fbank's spec depends on the recordings' sample rates.
        read = source.read if source.checkpoint.files else partial(_read_noting_rate, source, stale[0].work)
        encode = partial(_encode, source, layers, dtype, choice_file)
        stores = list(zip(stale, writers, strict=True))
        num_shards, filled = fill_from_audio(stores, audio, splits, read, encode, source.limit_jobs(jobs))
        choice, results = read_json(choice_file), []
        narrow_rate = source.checkpoint.narrow_rate(_sample_rates(audio, stale[0].work, is_resumed))
        for layer, writer in zip(layers, writers, strict=True):
            layer_spec = replace(spec, layer=spec.layer and layer, dim=writer.width, narrow_rate=narrow_rate)
            lengths = writer.finish(num_shards, {"spec": layer_spec.to_dict(), "precision": choice["precision"]})
            what = f"layer {layer}" if spec.layer else spec.encoder
            result = describe(lengths, "{} in {precision} ({back_end}, {device})".format(what, **choice))
            result["warnings"] += [*filled["warnings"], *source.checkpoint.warnings]
            results.append(filled | result | choice)
        return results

    make_together(list(outputs.values()), build)


def _encode(
    source: FeatureSource, stores: list[Layers], dtype: str, choice: Path, trial: Iterable[Audio], samples: Utterances
) -> Utterances:
    """Each utterance's pieces, with the layers of `stores` side by side. Two stores may ask for the same layer."""
    import torch

    layers = [layer for store in stores for layer in layers_of(store)]
    computed = sorted(set(layers))
    model = replace(source, layer=computed[-1]).load_agreed(trial, choice)
    model.earlier_layers = computed[:-1]

    def arrange(frames: torch.Tensor) -> torch.Tensor:
        """For several stores, [frames, layers, dim] with each layer's frames together, so that none is copied again."""
        frames = frames.to(getattr(torch, dtype))
        if len(stores) == 1:
            return frames
        by_layer = dict(zip(computed, frames.chunk(len(computed), 1), strict=True))
        return torch.stack([by_layer[layer] for layer in layers]).transpose(0, 1)

    return source.encode(model, samples, arrange=arrange)


def _read_noting_rate(source: FeatureSource, work: Path, audio: Audio) -> Iterator[np.ndarray]:
    """The rate is asked for while the recording is open, and counts once it has been read without a fault."""
    note = work / f".rate.{audio.header()[1]}"
    yield from source.read(audio)
    if not note.exists():
        note.touch()


def _sample_rates(audio: Mapping[str, Audio] | Dataset, work: Path, is_resumed: bool) -> Iterator[int]:
    """The recordings' rates. The jobs left a file for each rate, but a data dir's kept shards did not."""
    if is_resumed and not isinstance(audio, Dataset):
        return (each.header()[1] for each in {each.source: each for each in audio.values()}.values())
    return (int(file.suffix[1:]) for file in work.glob(".rate.*"))
