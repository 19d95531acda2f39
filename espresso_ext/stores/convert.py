"""Writing a store in another tool's layout. See docs/tokens.md."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.data.tables import write_table
from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import replacing, write_lines
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.ark import write_header
from espresso_ext.stores.layouts.cuts import write_cuts
from espresso_ext.stores.layouts.npy import NpyStore, write_npy
from espresso_ext.stores.shorten import Shortened, codebook_size, write_bpe


@dataclass(frozen=True)
class Source:
    store: Store
    data: DataDir | None = None
    listed: Tsv | None = None
    """The tsv that came with the store."""

    def tsv(self, path: Path) -> Tsv:
        """With a data dir, the recordings and their samples, as fairseq lists them. Without, the utterances' ids."""
        if self.data is None:
            unnamed = Tsv(path, ".", list(self.store), [None] * len(self.store))
            return replace(self.listed, path=path) if self.listed else unnamed
        audio = [self.data.audio[key] for key in self.store]
        if parts := [each.utterance for each in audio if not each.is_whole_file]:
            raise EspressoError(f"a tsv cannot hold the segments or commands of {some(parts)}.", "Drop --data-dir.")
        files = [Path(each.source).absolute() for each in audio]
        root = os.path.commonpath([file.parent for file in files])
        return Tsv(path, root, [str(file.relative_to(root)) for file in files], [each.header()[0] for each in audio])


def spell(codes: np.ndarray) -> str:
    """Spaces between the frames, and commas between a frame's codes."""
    return " ".join(",".join(map(str, row)) for row in codes.tolist())


def write_repcodec_tokens(file: Path, tsv: Tsv, codes: Iterable[np.ndarray]) -> None:
    rows = (f"{name}\t{spell(each)}" for name, each in zip(tsv.names, codes, strict=True))
    write_lines(file, (line for part in ([tsv.root], rows) for line in part))


def _ark(source: Source, file: Path) -> None:
    store, offsets = source.store, {}
    _check_kaldi_ids(store)
    with replacing(file) as temporary, temporary.open("wb") as opened:
        for key, frames in sorted(store.lengths().items()):
            offsets[key] = f"{file.absolute()}:{opened.tell() + len(key.encode()) + 1}"
            write_header(opened, key, frames, store.width)
            opened.writelines(piece.astype("<f4").tobytes() for piece in store.pieces(key))
    write_table(file.with_suffix(".scp"), offsets)


def _npy(source: Source, file: Path) -> None:
    store, tsv = source.store, source.tsv(file.with_suffix(".tsv"))
    write_npy(file, map(store.pieces, store), store.dtype, store.width)
    tsv.write()


def _text(source: Source, file: Path) -> None:
    store = source.store
    _check_kaldi_ids(store)
    write_lines(file, (f"{key} {spell(store.read(key))}".rstrip() for key in store))


def _km(source: Source, file: Path) -> None:
    store, tsv = source.store, source.tsv(file.with_suffix(".tsv"))
    if store.width != 1:
        raise EspressoError(f"{store.path} has {store.width} codebooks, and .km holds one.", "Give --to text or npy.")
    write_lines(file, (spell(store.read(key)) for key in store))
    write_lines(file.with_name("dict.km.txt"), (f"{code} 1" for code in range(codebook_size(store))))
    tsv.write()


def _repcodec(source: Source, file: Path) -> None:
    write_repcodec_tokens(file, source.tsv(file), map(source.store.read, source.store))


def _cuts(source: Source, file: Path) -> None:
    write_cuts(file, source.store, source.data)


def _check_kaldi_ids(store: Store) -> None:
    if spaced := [repr(key) for key in store if len(key.split()) != 1]:
        raise EspressoError(f"Kaldi cannot take the ids {some(spaced)} of {store.path}.", "Rename them without spaces.")


@dataclass(frozen=True)
class Layout:
    write: Callable[[Source, Path], None]
    file: str
    """The main file's name in a folder. A path that ends as this does is taken for that file itself."""
    takes: tuple[str, ...] = ("features", "tokens", "shortened tokens")


LAYOUTS = {
    "ark": Layout(_ark, "{name}.ark"),
    "npy": Layout(_npy, "{name}.npy"),
    "text": Layout(_text, "{name}.txt"),
    "km": Layout(_km, "{name}.km", ("tokens", "shortened tokens")),
    "repcodec": Layout(_repcodec, "tokens", ("tokens", "shortened tokens")),
    "lhotse": Layout(_cuts, "{name}_cuts.jsonl.gz", ("features", "tokens")),
    "icefall": Layout(_cuts, "{layer}layer-memory_manifest.json", ("features",)),
}


def convert_store(
    store: Store, to: str, out: Path, data: DataDir | None, dedup: bool, bpe_size: int | None, bpe_model: Path | None
) -> str:
    layout, shortens = LAYOUTS[to], bool(dedup or bpe_size or bpe_model)
    kind = "features" if store.dtype.kind == "f" else "shortened tokens" if shortens else "tokens"
    if kind == "features" and shortens:
        raise EspressoError(f"{store.path} holds features.", "Repeats and BPE are for tokens: give stage 5's output.")
    if kind not in layout.takes:
        raise EspressoError(f"--to {to} takes {' or '.join(layout.takes)}, not {kind}.", "Choose another layout.")
    if data:
        same_utterances(store, store.path, data.audio, data.path)
    name = store.path.resolve().name.split(".")[0]
    file = out / layout.file.format(name=name, layer=store.source.get("spec", {}).get("layer"))
    file = out if out.suffix and out.suffix == file.suffix and not out.is_dir() else file
    if store.path.resolve() in (file.resolve(), file.resolve().parent):
        raise EspressoError(f"{file} would be written into {store.path} itself.", "Give another folder.")
    store.check_values()
    listed = store.tsv if isinstance(store, NpyStore) else None
    if bpe_size:
        bpe_model = file.with_name("bpe.model")
        write_bpe(bpe_model, store, dedup, bpe_size)
    short = Shortened(store, dedup, bpe_model) if shortens else None
    has_one_name, durations = "{name}" not in layout.file and file != out, file.with_suffix(".durations")
    if file.exists() and has_one_name:
        raise EspressoError(f"{file} is there already.", "Every set gets that name: give a new folder, or delete it.")
    if file.exists():
        warn(f"replacing {file}.")
    layout.write(Source(short or store, data, listed), file)
    if short:
        write_lines(durations, (" ".join(map(str, [key, *short.durations(key)])) for key in short))
    elif durations.exists():
        warn(f"{durations} is from an earlier conversion, and does not describe {file.name}.")
    rows = f"{sum(store.lengths().values())} frames" + (f" as {sum(short.lengths().values())} tokens" if short else "")
    return f"{file}: {len(store)} utterances, {rows}"
