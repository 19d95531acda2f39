"""Writing a store in another tool's layout. See docs/datasets.md."""

import filecmp
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.data.tables import write_table
from espresso_ext.data.tools.export import tsv_of_files
from espresso_ext.data.tsv import Tsv
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.files import Fingerprint, write_lines
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.ownership import publishing
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.base import Store
from espresso_ext.stores.details import Details, read_details, split_inputs
from espresso_ext.stores.filling import describe
from espresso_ext.stores.layouts.ark import note_of, write_header
from espresso_ext.stores.layouts.cuts import write_cuts
from espresso_ext.stores.layouts.notes import write_token_note
from espresso_ext.stores.layouts.npy import write_npy
from espresso_ext.stores.layouts.rows import Row, write_jsonl, write_parquet
from espresso_ext.stores.shorten import Shortened, codebook_size, write_bpe


@dataclass(frozen=True)
class Conversion:
    """What a layout's writer needs. It writes to a temporary folder, whose files then move to `folder`."""

    store: Store
    folder: Path
    data: DataDir | None = None
    listed: Tsv | None = None
    """The tsv that came with the store."""

    def tsv(self, path: Path) -> Tsv:
        """A tsv of the data dir's recordings and their samples. Without a data dir, it lists the utterances' ids."""
        if self.data is None:
            unnamed = Tsv(path, ".", list(self.store), [None] * len(self.store))
            return replace(self.listed, path=path) if self.listed else unnamed
        audio = [self.data.audio[key] for key in self.store]
        if parts := [each.utterance for each in audio if not each.is_whole_file]:
            raise EspressoError(f"a tsv cannot hold the segments or commands of {some(parts)}.", "Omit --data-dir.")
        files = [Path(each.source).absolute() for each in audio]
        return tsv_of_files(path, files, [each.header()[0] for each in audio])

    def rows(self, details: Details) -> Iterator[Row]:
        """A dataset's row for each utterance. With one codebook, the codes are a flat list."""
        store = self.store
        whole = store.tokens if isinstance(store, Shortened) else store
        if "split" in details:
            warn(
                f"{store.path} has several splits, and `datasets` will take their one file for a single split.\n"
                "Its `split` column tells them apart. To get a file for each, give tokenize_audio.py --sets."
            )
        if whole.knows_frame_shift:
            shift = whole.spec.frame_shift
            seconds = {key: round(frames * shift, 6) for key, frames in whole.lengths().items()}
            details = {"duration": seconds} | details | {"duration": seconds | details.get("duration", {})}
        for key in whole:
            codes = store.read(key)
            row: Row = {"id": key, "codes": codes[:, 0] if store.width == 1 else codes}
            row |= {"durations": store.durations(key)} if isinstance(store, Shortened) else {}
            yield row | {name: column.get(key) for name, column in details.items()}


def _as_text(codes: np.ndarray) -> str:
    """The rows as one line, with spaces between the frames and commas between a frame's codes."""
    return " ".join(",".join(map(str, row)) for row in codes.tolist())


def write_repcodec_tokens(file: Path, tsv: Tsv, codes: Iterable[np.ndarray]) -> None:
    rows = (f"{name}\t{_as_text(each)}" for name, each in zip(tsv.names, codes, strict=True))
    write_lines(file, (line for part in ([tsv.root], rows) for line in part))


def _ark(conversion: Conversion, file: Path) -> None:
    store, offsets = conversion.store, {}
    _check_kaldi_ids(store)
    with file.open("wb") as opened:
        for key, frames in sorted(store.lengths().items()):
            offsets[key] = f"{conversion.folder / file.name}:{opened.tell() + len(key.encode()) + 1}"
            write_header(opened, key, frames, store.width)
            opened.writelines(piece.astype("<f4").tobytes() for piece in store.pieces(key))
    write_table(file.with_suffix(".scp"), offsets)
    if store.source.get("spec", {}).get("codes") and not isinstance(store, Shortened):
        write_token_note(note_of(file), file, store)


def _npy(conversion: Conversion, file: Path) -> None:
    store, tsv = conversion.store, conversion.tsv(file.with_suffix(".tsv"))
    write_npy(file, map(store.pieces, store), store.dtype, store.width)
    tsv.write()


def _text(conversion: Conversion, file: Path) -> None:
    store = conversion.store
    _check_kaldi_ids(store)
    write_lines(file, (f"{key} {_as_text(store.read(key))}".rstrip() for key in store))


def _km(conversion: Conversion, file: Path) -> None:
    store, tsv = conversion.store, conversion.tsv(file.with_suffix(".tsv"))
    if store.width != 1:
        raise EspressoError(f"{store.path} has {store.width} codebooks, and .km holds one.", "Give --to text or npy.")
    write_lines(file, (_as_text(store.read(key)) for key in store))
    write_lines(file.with_name("dict.km.txt"), (f"{code} 1" for code in range(codebook_size(store))))
    tsv.write()


def _repcodec(conversion: Conversion, file: Path) -> None:
    write_repcodec_tokens(file, conversion.tsv(file), map(conversion.store.read, conversion.store))


def _cuts(conversion: Conversion, file: Path) -> None:
    store = conversion.store
    if not (store.knows_frame_shift or (conversion.data and store.dtype.kind == "f")):
        raise EspressoError(
            f"{store.path} does not say how long a frame lasts, and cuts need their times.",
            "Give --frame-shift, which is 0.02 for HuBERT and wav2vec 2.0.",
        )
    write_cuts(file, store, conversion.data, conversion.folder)


def _jsonl(conversion: Conversion, file: Path) -> None:
    write_jsonl(file, conversion.rows(read_details(conversion.store, conversion.data)), conversion.store)


def _parquet(conversion: Conversion, file: Path) -> None:
    details = read_details(conversion.store, conversion.data)
    write_parquet(file, conversion.rows(details), conversion.store, details)


def _check_kaldi_ids(store: Store) -> None:
    if spaced := [repr(key) for key in store if len(key.split()) != 1]:
        raise EspressoError(f"Kaldi cannot take the ids {some(spaced)} of {store.path}.", "Rename them without spaces.")


@dataclass(frozen=True)
class Layout:
    write: Callable[[Conversion, Path], None]
    file: str
    """The main file's name in a folder. An output path with the same suffix is taken as the main file."""
    takes: tuple[str, ...] = ("features", "tokens", "shortened tokens")
    holds_durations: bool = False
    """If it does not, the durations of shortened tokens go to a file of their own."""


LAYOUTS = {
    "ark": Layout(_ark, "{name}.ark"),
    "npy": Layout(_npy, "{name}.npy"),
    "text": Layout(_text, "{name}.txt"),
    "km": Layout(_km, "{name}.km", ("tokens", "shortened tokens")),
    "repcodec": Layout(_repcodec, "tokens", ("tokens", "shortened tokens")),
    "lhotse": Layout(_cuts, "{name}_cuts.jsonl.gz", ("features", "tokens")),
    "icefall": Layout(_cuts, "{layer}layer-memory_manifest.json", ("features",)),
    "jsonl": Layout(_jsonl, "{name}.jsonl", ("tokens", "shortened tokens"), holds_durations=True),
    "parquet": Layout(_parquet, "{name}.parquet", ("tokens", "shortened tokens"), holds_durations=True),
}


def convert_store(
    store: Store, to: str, out: Path, data: DataDir | None, dedup: bool, bpe_size: int | None, bpe_model: Path | None
) -> str:
    """Write the store in the layout `to`, and return a summary. `out` is a folder, or the main file."""
    layout, shortens = LAYOUTS[to], bool(dedup or bpe_size or bpe_model)
    kind = "features" if store.dtype.kind == "f" else "shortened tokens" if shortens else "tokens"
    if kind == "features" and shortens:
        raise EspressoError(f"{store.path} holds features.", "Repeats and BPE are for tokens: give stage 5's output.")
    if kind not in layout.takes:
        remedy = "Choose another layout."
        if kind == "features" and store.spec.is_foreign:
            remedy += " If these floats are tokens, give their --codebook-size."
        raise EspressoError(f"--to {to} takes {' or '.join(layout.takes)}, not {kind}.", remedy)
    if data:
        same_utterances(store, store.path, data.audio, data.path)
    name = store.path.resolve().name.split(".")[0]
    file = out / layout.file.format(name=name, layer=store.source.get("spec", {}).get("layer"))
    file = out if out.suffix and out.suffix == file.suffix and not out.is_dir() else file
    if store.path.resolve() in (file.resolve(), file.resolve().parent):
        raise EspressoError(f"{file} would be written into {store.path} itself.", "Give another folder.")
    store.check_values()
    listed = store.tsv
    durations = file.with_suffix(".durations")
    outdated = [] if layout.holds_durations else [durations.name, note_of(file).name]
    with publishing(file.parent, outdated=outdated, inputs=Fingerprint(store.id).files) as staged:
        if bpe_size:
            write_bpe(bpe_model := staged / "bpe.model", store, dedup, bpe_size, hides_note=layout.holds_durations)
            if _differs(bpe_model, earlier := file.with_name(bpe_model.name)):
                raise EspressoError(f"{earlier} is there already.", "Give it as --bpe-model, or delete it first.")
        short = Shortened(store, dedup, bpe_model) if shortens else None
        layout.write(Conversion(short or store, file.parent.absolute(), data, listed), staged / file.name)
        if short and not layout.holds_durations:
            write_lines(staged / durations.name, (" ".join(map(str, [key, *short.durations(key)])) for key in short))
        if _differs(staged / file.name, file) and "{name}" not in layout.file and file != out:
            raise EspressoError(
                f"{file} is there already.", "This layout gives every set that name. Use another folder, or delete it."
            )
        earlier_file = file.stat().st_ino if file.exists() else None
    if earlier_file not in (None, file.stat().st_ino):
        warn(f"replaced {file}, from an earlier conversion.")
    if durations.exists() and not short and not layout.holds_durations:
        warn(f"{durations} is from an earlier conversion, and does not describe {file.name}.")
    rows = f"{sum(store.lengths().values())} frames" + (f" as {sum(short.lengths().values())} tokens" if short else "")
    return f"{file}: {len(store)} utterances, {rows}"


def copy_store(store: Store, out_dir: Path) -> Result:
    """Write any store in our own format, which keeps its frame shift, its codebook size and its utterances' splits."""
    splits = read_details(store, None).get("split", {})

    def build(out: Output) -> Result:
        writer = StoreWriter(out.work, store.dtype.str, store.width)
        writer.write(0, ((key, piece) for key in store for piece in store.pieces(key)))
        if splits:
            write_table(out.work / "utt2split", splits)
        return describe(writer.finish(1, store.source), f"{store.width} values a frame")

    return Output(out_dir, "convert_store", {}, {"store": store.id} | split_inputs(splits)).make(build)


def _differs(new: Path, old: Path) -> bool:
    return old.is_file() and not filecmp.cmp(new, old, shallow=False)
