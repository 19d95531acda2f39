"""Saving utterances with `datasets`, `webdataset` and lhotse, as their users do.

A row is a dict of an `id`, a `file`, a `text` and a `speaker`. Each function writes shards of `size` rows.
"""

from pathlib import Path


def save_parquet(rows, folder, size, name="train"):
    import datasets

    folder.mkdir(parents=True, exist_ok=True)
    starts = range(0, len(rows), size)
    for number, start in enumerate(starts):
        part = rows[start : start + size]
        columns = {key: [row[key] for row in part] for key in part[0] if key != "file"}
        columns["audio"] = [{"bytes": Path(row["file"]).read_bytes(), "path": Path(row["file"]).name} for row in part]
        dataset = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio(decode=False))
        dataset.to_parquet(folder / f"{name}-{number:05d}-of-{len(starts):05d}.parquet")
    return folder


def save_webdataset(rows, folder, size, name="train", suffix="tar"):
    import webdataset

    folder.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(f"{folder}/{name}-%06d.{suffix}", maxcount=size, verbose=0) as writer:
        for row in rows:
            file = Path(row["file"])
            others = {key: value for key, value in row.items() if key not in ("id", "file", "text")}
            writer.write({"__key__": row["id"], file.suffix[1:]: file.read_bytes(), "txt": row["text"], "json": others})
    return folder


def save_shar(rows, folder, size, name="train"):
    from lhotse import CutSet, Recording, SupervisionSegment

    def cut(row):
        whole = Recording.from_file(row["file"], row["id"]).to_cut()
        said = SupervisionSegment(row["id"], row["id"], 0, whole.duration, text=row["text"], speaker=row["speaker"])
        whole.supervisions = [said]
        return whole

    (folder / name).mkdir(parents=True)
    CutSet.from_cuts(map(cut, rows)).to_shar(folder / name, {"recording": "flac"}, shard_size=size)
    return folder


WRITERS = {"parquet": save_parquet, "webdataset": save_webdataset, "shar": save_shar}
