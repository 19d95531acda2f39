"""The data module for GigaSpeech, with icefall's file names."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.lazy import LazyIteratorChain
from lhotse.utils import fastcopy

from espresso_ext.data.corpora.gigaspeech import SUBSETS, training_text
from espresso_ext.data.manifests import read_cuts
from espresso_ext.datamodule.module import DataModule
from espresso_ext.datamodule.options import LoaderOptions, flag
from espresso_ext.runtime import values
from espresso_ext.runtime.errors import warn


@dataclass(frozen=True)
class GigaSpeechOptions(LoaderOptions):
    feature_dir: Path = flag(Path("exp/giga_data"), Path, "the folder of the manifests")
    subset: str = flag("XS", values.one_of(*SUBSETS), "the training set; L and XL are read lazily")


class GigaSpeechDataModule(DataModule):
    """GigaSpeech's loaders, from icefall's manifests (one cut for each segment) or lhotse's (one for each file)."""

    _OPTIONS = GigaSpeechOptions
    args: GigaSpeechOptions

    def _manifest(self, part: str, suffix: str) -> Path:
        name = self.args.subset if part == "train" else part.upper()
        return self.args.feature_dir / f"gigaspeech_cuts_{name}{suffix}.jsonl.gz"

    def _read(self, part: str, suffix: str) -> CutSet:
        file = self._manifest(part, suffix)
        pieces = sorted(file.parent.glob(f"gigaspeech_XL_split/{file.name.removesuffix('.jsonl.gz')}.[0-9]*.jsonl.gz"))
        cuts = CutSet(LazyIteratorChain(*map(_Segments, pieces if pieces and not file.exists() else [file])))
        return cuts if part == "train" and self.args.subset in ("L", "XL") else cuts.to_eager()


class _Segments:
    """A manifest's cuts, read lazily: one for each segment of speech, without punctuation tags."""

    def __init__(self, file: Path) -> None:
        self.file, self.has_warned = file, False

    def __iter__(self) -> Iterator[Cut]:
        dropped = 0
        for whole in read_cuts(self.file, lazy=True):
            is_recording = len(whole.supervisions) != 1 or whole.id == f"{whole.supervisions[0].recording_id}-0"
            for cut in whole.trim_to_supervisions(keep_overlapping=False) if is_recording else [whole]:
                if "<" not in (cut.supervisions[0].text or ""):
                    yield cut
                elif (text := training_text(cut.supervisions[0].text)) is not None:
                    yield cut.map_supervisions(lambda each, text=text: fastcopy(each, text=text))
                else:
                    dropped += 1
        if dropped and not self.has_warned:
            warn(f"{self.file}: {dropped} segments of silence, music or noise were left out.")
            self.has_warned = True
