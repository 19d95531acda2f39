"""Downloading a corpus. A file or folder gets its final name only when it is whole."""

import http.client
import shutil
import tarfile
import tempfile
import urllib.error
import urllib.request
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError, inform, some, warn

_BLOCK = 1 << 20
_OWN_COPY = "or unpack the corpus yourself and give its folder as --corpus-dir"


def fetch_once(folder: Path, fetch: Callable[[Path], Path]) -> None:
    """Make `folder`, unless it exists. `fetch` works in an empty folder, and returns what is to become `folder`."""
    if folder.exists():
        inform(f"{folder}: already there")
        return
    work = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    fetch(work).rename(folder)
    shutil.rmtree(work)
    inform(f"{folder}: downloaded")


def download_file(url: str, file: Path, alternative: str = "") -> None:
    """Download a file, unless it exists. The next call resumes an interrupted download."""
    if file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.partial")
    try:
        _download(url, partial)
    except (OSError, ValueError, http.client.HTTPException) as error:
        remedy = f"Run the same command again, {alternative or f'or save the file yourself as {file}'}."
        raise EspressoError(f"cannot download {url}: {error}.", remedy) from None
    partial.rename(file)


def _download(url: str, file: Path) -> None:
    """Complete `file`. A connection that closes early raises no error by itself, so the length is checked."""
    from tqdm import tqdm

    response, start = _request(url, file.stat().st_size if file.exists() else 0)
    length = response.headers.get("Content-Length")
    size = start + int(length) if length else None
    bar = tqdm(desc=file.stem, initial=start, total=size, unit="B", unit_scale=True, disable=None, leave=False)
    with response, bar, file.open("ab" if start else "wb") as copy:
        while block := response.read(_BLOCK):
            bar.update(copy.write(block))
        if size is not None and copy.tell() != size:
            raise OSError(f"the connection closed after {copy.tell():,} of {size:,} bytes")


def _request(url: str, start: int) -> tuple[Any, int]:
    """Ask for the bytes from `start` on. Returns the response and where it starts: a server may send all of them."""
    headers = {"User-Agent": "espresso-ext"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60)
    except urllib.error.HTTPError as error:
        if start and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return _request(url, 0)
        raise
    return response, start if response.getcode() == http.HTTPStatus.PARTIAL_CONTENT else 0


def unpack_tar(archive: Path, folder: Path) -> None:
    """Unpack the archive's plain files into `folder`. Links are left out, so nothing is written anywhere else."""
    left_out = []
    try:
        # tarfile's own `filter="data"` is missing from some Pythons, such as Debian 12's.
        with tarfile.open(archive) as tar:
            for member in tar:
                if Path(member.name).is_absolute() or ".." in Path(member.name).parts:
                    raise tarfile.TarError(f"{member.name} lies outside its folder")
                if member.isfile() and (source := tar.extractfile(member)):
                    (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / member.name).open("wb") as copy:
                        shutil.copyfileobj(source, copy)
                elif not member.isdir():
                    left_out.append(member.name)
            while tar.fileobj.read(_BLOCK):  # gzip checks the length and the checksum only at the end.
                pass
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise EspressoError(
            f"cannot unpack {archive}: {error}.", f"Delete it if it is still there and try again, {_OWN_COPY}."
        ) from None
    if left_out:
        warn(f"{archive}: left out {len(left_out)} links and special files: {some(left_out)}.")


def download_tar(url: str, folder: Path, archive: Path | None = None) -> None:
    """Download an archive and unpack it into `folder`.

    With `archive`, the download goes to that file and can resume. A file that is already there is used, and kept.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive = archive or Path(scratch, url.rpartition("/")[2] or "archive")
        was_there = archive.exists()
        download_file(url, archive, _OWN_COPY)
        try:
            unpack_tar(archive, folder)
        finally:
            if not was_there:
                archive.unlink()
