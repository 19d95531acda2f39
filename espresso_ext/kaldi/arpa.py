"""ARPA language models, plain or gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.errors import EspressoError
from espresso_ext.files import open_text


def arpa_lines(lm: Path) -> Iterator[str]:
    """Stripped, one at a time."""
    ended = False
    try:
        with open_text(lm) as file:
            for line in map(str.strip, file):
                ended |= line == "\\end\\"
                yield line
        if not ended:
            raise EOFError("it has no \\end\\ line")
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise EspressoError(f"cannot read {lm}: {error}.", "Give a whole ARPA file in UTF-8, plain or .gz.") from None
