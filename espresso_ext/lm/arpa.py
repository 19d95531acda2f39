"""ARPA language models, plain or gzipped."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import open_text, write_lines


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


def arpa_entries(lm: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each n-gram's log probability, its words, and any back-off weight."""
    order = 0
    for number, line in enumerate(arpa_lines(lm), 1):
        if heading := re.fullmatch(r"\\(\d+)-grams:|\\end\\", line):
            order = int(heading[1] or 0)
        elif order and line:
            weight, *rest = line.split()
            if len(rest) not in (order, order + 1) or not re.fullmatch(r"-?(inf|\d*\.?\d+\.?([eE][-+]?\d+)?)", weight):
                raise EspressoError(f"{lm}, line {number}: this is no {order}-gram.", "Give a whole ARPA file.")
            yield weight, rest[:order], rest[order:]


def rename_words(lm: Path, names: Mapping[str, str], copy: Path) -> set[str]:
    """Write the LM with these names for its words, less the n-grams of other words. Returns the words that it has."""
    counts, seen = Counter[int](), set[str]()

    def body() -> Iterator[str]:
        for weight, words, backoff in arpa_entries(lm):
            if all(word in names for word in words):
                if len(words) not in counts:
                    yield f"\n\\{len(words)}-grams:"
                counts[len(words)] += 1
                seen.add(words[0])
                yield "\t".join([weight, " ".join(names[word] for word in words), *backoff])
        yield "\n\\end\\"

    write_lines(scratch := copy.with_name(f".{copy.name}.body"), body())
    with scratch.open(encoding="utf-8") as lines:
        header = ["\\data\\", *(f"ngram {order}={count}" for order, count in counts.items())]
        write_lines(copy, (line.rstrip() for part in (header, lines) for line in part))
    scratch.unlink()
    return seen
