"""Fingerprints of an encoder's weights, cached so that an up-to-date run does not read gigabytes."""

from contextlib import suppress
from pathlib import Path

from espresso_ext.runtime.files import digest, digest_files, replacing
from espresso_ext.runtime.home import cache_dir

_MIN_CACHED_BYTES = 20_000_000
"""Smaller files take only milliseconds to hash."""


def digest_large_files(files: list[Path]) -> str:
    """The value of `digest_files` as a plain string, computed again only if a file has been written to or replaced."""
    stats = [file.stat() for file in files]
    if sum(stat.st_size for stat in stats) < _MIN_CACHED_BYTES:
        return str(digest_files(*files))
    # A copy can keep a file's modification time, but nothing can set its status change time.
    stamps = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    entry = cache_dir() / "fingerprints" / digest([[str(file.resolve()) for file in files], stamps])
    with suppress(OSError):
        if fingerprint := entry.read_text():
            return fingerprint
    fingerprint = str(digest_files(*files))
    with suppress(OSError), replacing(entry) as temporary:  # A cache that cannot be written only costs time.
        temporary.write_text(fingerprint)
    return fingerprint
