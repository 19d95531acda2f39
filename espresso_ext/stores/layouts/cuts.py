"""lhotse's cuts, with arrays attached."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.manifests import data_cuts
from espresso_ext.runtime.errors import EspressoError, reading
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.base import ForeignStore

MEMORY, CODES = "encoder_memory", "codebook_indexes"
"""icefall's names for a cut's features and for their codes."""


class CutStore(ForeignStore):
    """Reads each cut's `encoder_memory` if it has one, or else its `codebook_indexes`, or else its features."""

    def __init__(self, path: Path) -> None:
        from lhotse.serialization import load_manifest_lazy_or_eager

        self.path, self._arrays, shift = path, dict[str, Any](), None
        shapes = []
        with reading(f"the cuts of {path}"):
            for cut in load_manifest_lazy_or_eager(path) or ():
                custom = getattr(cut, "custom", None) or {}
                array = custom.get(MEMORY) or custom.get(CODES) or getattr(cut, "features", None)
                if array is None:
                    raise EspressoError(f"{path}: {cut.id} has no {MEMORY}, {CODES} or features.", "Attach them.")
                shift = getattr(array, "frame_shift", None)
                self._arrays[cut.id] = (cut, self._located(getattr(array, "array", array)))
                shape = array.shape if custom.get(MEMORY) or custom.get(CODES) else (cut.num_frames, cut.num_features)
                shapes.append((cut.id, shape[0], shape[1]))
        files = [path, *(Path(array.storage_path) for _, array in self._arrays.values())]
        super().__init__(path, shapes, np.dtype(np.float32), files, shift)
        self.dtype = self.read(next(iter(self))).dtype
        self.source |= {"frame_shift": shift} if shift and self.dtype.kind != "f" else {}

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        cut, array = self._arrays[utterance]
        with reading(f"the array of {utterance} in {self.path} from {array.storage_path}"):
            values = array.load() if hasattr(array, "shape") else replace(cut, features=array).load_features()
        if values.shape != (self._lengths[utterance], self.width):
            raise EspressoError(
                f"{self.path} gives {utterance} the shape {self._lengths[utterance], self.width}, "
                f"but {array.storage_path} has {values.shape}.",
                "Write both again.",
            )
        return values[start:stop]

    def _located(self, array: Any) -> Any:
        """A relative path starts from the current folder, as in lhotse, or failing that from the manifest's."""
        beside = self.path.parent / array.storage_path
        if Path(array.storage_path).exists() or not beside.exists():
            return array
        return replace(array, storage_path=str(beside))


def write_cuts(file: Path, store: Store, data: DataDir | None, final_dir: Path) -> None:
    """Write a manifest and an HDF5 file as icefall does, for use once both have moved to `final_dir`.

    A data dir gives the cuts their audio and transcripts.
    """
    import h5py
    from lhotse import CutSet, MonoCut
    from lhotse.array import Array, TemporalArray

    stem, shift = file.name.split(".")[0].replace("_manifest", "_embeddings"), store.spec.frame_shift
    arrays, name = final_dir / f"{stem}.h5", MEMORY if store.dtype.kind == "f" else CODES
    bare = (MonoCut(key, 0, frames * shift, 0) for key, frames in store.lengths().items())
    cuts = {cut.id: cut for cut in (data_cuts(data, store) if data else bare)}
    with h5py.File(file.with_name(arrays.name), "w") as opened:
        for key, frames in store.lengths().items():
            # torch, which collates the codes, has few operations on uint16.
            dtype = np.int32 if store.dtype == np.uint16 else store.dtype
            opened.create_dataset(key, data=store.read(key), dtype=dtype)
            array = Array("numpy_hdf5", str(arrays), key, [frames, store.width])
            cuts[key].custom = {name: array if name == MEMORY else TemporalArray(array, 0, shift, cuts[key].start)}
    CutSet.from_cuts(cuts[key] for key in store).to_file(file)
