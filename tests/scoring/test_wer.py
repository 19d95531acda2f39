import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shell

from espresso_ext.data.tables import write_table
from espresso_ext.scoring.score import choose
from espresso_ext.scoring.wer import Errors

WORDS = st.lists(st.sampled_from("abc"), max_size=6)


def kaldi(program, references, hypotheses):
    with tempfile.TemporaryDirectory() as folder:
        for name, table in (("ref", references), ("hyp", hypotheses)):
            write_table(Path(folder, name), {key: " ".join(words) for key, words in table.items()})
        return shell(f"{program} --mode=all ark:ref ark:hyp", cwd=folder)


@given(st.lists(st.tuples(WORDS, st.none() | WORDS), max_size=8))
def test_the_wer_line_is_kaldis_with_missing_hypotheses_as_deletions(pairs):
    references = {"first": ["a"]} | {f"u{i}": words for i, (words, _) in enumerate(pairs)}
    hypotheses = {f"u{i}": words for i, (_, words) in enumerate(pairs) if words is not None}
    expected = kaldi("compute-wer --text", references, hypotheses).splitlines()[0].removesuffix(" [PARTIAL]")
    assert str(Errors.count(references, hypotheses)) == expected


def test_the_interval_is_close_to_kaldis():
    random = np.random.default_rng(0)
    references = {f"u{i}": ["a"] * random.integers(1, 12) for i in range(300)}
    hypotheses = {key: ["ab"[int(random.random() < 0.15)] for _ in words] for key, words in references.items()}
    expected = re.search(r"\[ (\S+), (\S+) \]", kaldi("compute-wer-bootci", references, hypotheses)).groups()
    assert Errors.count(references, hypotheses).interval() == pytest.approx(list(map(float, expected)), abs=0.2)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([[9, 9, 9], [9, 1, 9], [9, 9, 9]], (1, 1, [False, False])),
        ([[9, 1, 9], [9, 2, 9], [9, 9, 9]], (0, 1, [True, False])),
        ([[9, 9, 9], [9, 2, 1], [9, 9, 9]], (1, 2, [False, True])),
        ([[9], [1], [9], [2], [1], [2], [9]], (4, 0, [False, False])),
    ],
)
def test_the_best_point_and_whether_it_is_at_an_edge(errors, expected):
    assert choose(np.array(errors)) == expected
