"""Fetching a corpus, so that a folder is either whole or absent."""

import http.client
import shutil
import tarfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

from espresso_ext.data.corpora import lhotse_at_work
from espresso_ext.runtime.errors import EspressoError


def fetch_once(folder: Path, fetch: Callable[[Path], Path]) -> None:
    """Unless `folder` exists, have `fetch` work in an empty folder and return what is to become `folder`."""
    if folder.exists():
        print(f"{folder}: already there")
        return
    work = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    fetch(work).rename(folder)
    shutil.rmtree(work)
    print(f"{folder}: downloaded")


def download_file(url: str, file: Path) -> None:
    """Unless it is there. An interrupted download resumes."""
    if not file.exists():
        from lhotse.utils import resumable_download

        file.parent.mkdir(parents=True, exist_ok=True)
        with lhotse_at_work(f"cannot download {url}", f"Try again, or fetch it yourself as {file}."):
            resumable_download(url, partial := file.with_name(f"{file.name}.partial"))
        partial.rename(file)
    print(f"{file}: there")


def download_tar(url: str, folder: Path) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, tarfile.open(fileobj=response, mode="r|*") as tar:
            tar.extractall(folder, filter="data")
    except (OSError, tarfile.TarError, http.client.HTTPException) as error:
        raise EspressoError(
            f"cannot download {url}: {error}.", "Try again, or unpack it yourself and give the folder as --corpus-dir."
        ) from None
