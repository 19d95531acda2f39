"""lhotse's cuts: reading a manifest of them, and making them from a data dir."""

import json
import random
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest, open_text
from espresso_ext.runtime.output import Output, Result

NOISE = "cuts_musan.jsonl.gz"
EAGER_CUTS = 50_000
_NOISE_SECONDS = 10


def read_cuts(path: Path, lazy: bool | None = None) -> Any:
    """A CutSet. Unless `lazy` says, one of up to `EAGER_CUTS` is read whole."""
    from lhotse import CutSet

    if not path.is_file():
        raise EspressoError(f"{path} is missing.", "Correct the path or --feature-dir. utils/make_cuts.py makes cuts.")
    manifest = _Manifest(path)
    if lazy is None:
        lazy = next(islice(manifest.records(), EAGER_CUTS, None), None) is not None
    return CutSet(manifest) if lazy else CutSet.from_cuts(iter(manifest))


@dataclass(frozen=True)
class _Manifest:
    """lhotse's own lazy reader does not say where a fault is."""

    path: Path

    def records(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, or the items of a JSON list, with their numbers."""
        try:
            with open_text(self.path) as file:
                lines = file if ".jsonl" in self.path.suffixes else map(json.dumps, json.load(file))
                yield from ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        except (ValueError, EOFError, OSError, zlib.error) as error:
            raise EspressoError(f"cannot read {self.path}: {error}.", "Write it again, in UTF-8.") from None

    def __iter__(self) -> Iterator[Any]:
        from lhotse.cut.set import deserialize_cut

        for number, line in self.records():
            try:
                cut = deserialize_cut(json.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise EspressoError(
                    f"{self.path}, line {number}: this is no cut ({type(error).__name__}: {error}).",
                    "Give a manifest of lhotse's cuts, not of recordings or supervisions.",
                ) from None
            yield cut

    def __len__(self) -> int:
        return sum(1 for _ in self.records())


def data_cuts(data: DataDir, utterances: Iterable[str]) -> Iterator[Any]:
    """A cut for each utterance, with its speaker and transcript where the data dir has them."""
    from lhotse import AudioSource, MonoCut, MultiCut, Recording, SupervisionSegment

    speakers = data.speakers_if_any()
    text = {key: " ".join(words) for key, words in data.text().items()} if (data.path / "text").exists() else {}
    durations = data.durations()

    @cache
    def recording_of(name: str, source: str) -> Recording:
        audio = Audio(name, source)
        samples, rate, channels = audio.header()
        kind, place = ("command", source[:-1]) if audio.is_command else ("file", str(Path(source).absolute()))
        return Recording(name, [AudioSource(kind, list(range(channels)), place)], rate, samples, samples / rate)

    for key in utterances:
        audio, seconds = data.audio[key], durations[key]
        recording = recording_of(data.recording_of[key], audio.source)
        is_mono = recording.num_channels == 1 or audio.channel is not None
        cut, channel = (MonoCut, audio.channel or 0) if is_mono else (MultiCut, recording.channel_ids)
        said = SupervisionSegment(key, recording.id, 0, seconds, channel, text.get(key), speaker=speakers.get(key))
        yield cut(key, audio.start, seconds, channel, [said], recording=recording)


def make_cuts(sets: list[DataDir], musan: Path | None, out_dir: Path) -> Result:
    """`cuts_<name>.jsonl.gz` for each data dir. A large one is shuffled, since lazy reading mixes only neighbours."""
    named = {data.path.resolve().name: data for data in sets}
    if len(named) < len(sets):
        raise EspressoError("two of the data dirs have the same name.", "Give each its own output folder.")
    noises = sorted(musan.glob("*/*/*.wav")) if musan else []
    if musan and not noises:
        raise EspressoError(f"{musan} has no music/, noise/ or speech/ with recordings.", "Give MUSAN's own folder.")

    def build(out: Output) -> Result:
        from lhotse import CutSet, Recording

        for name, data in named.items():
            keys = list(data.audio)
            order = keys if len(keys) <= EAGER_CUTS else random.Random(0).sample(keys, len(keys))
            CutSet(data_cuts(data, order)).to_file(out.work / f"cuts_{name}.jsonl.gz")
        counts = [f"{len(data.audio)} in {name}" for name, data in named.items()]
        if musan:
            whole = CutSet.from_cuts(Recording.from_file(file.absolute()).to_cut() for file in noises)
            noise = whole.cut_into_windows(_NOISE_SECONDS).to_eager()
            noise.to_file(out.work / NOISE)
            counts.append(f"{len(noise)} of noise")
        return {"summary": f"cuts: {', '.join(counts)}"}

    inputs = {name: data.id() for name, data in named.items()}
    if musan:
        inputs["musan"] = digest([str(musan.absolute()), audio_id(Audio.of_file("", file) for file in noises)])
    return Output(out_dir, "make_cuts", {}, inputs).make(build)
