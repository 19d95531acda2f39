import gzip
import math
import tempfile
from pathlib import Path

import pytest
from arpa_files import arpa
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import shell

from espresso_ext.lm.arpa import arpa_entries, read_unigrams, rename_words
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import write_lines

LM = """\\data\\
ngram 1=4
ngram 2=1

\\1-grams:
-99\t<s>\t-0.1
-0.5\t</s>
-0.6\tyes\t-0.2
-0.7\tno

\\2-grams:
-0.3\tyes no

\\end\\
"""


def kaldis_costs(lm):
    """Each word's lowest arc cost in the G.fst that arpa2fst makes."""
    printed = shell("arpa2fst --disambig-symbol='#0' - - | fstprint", input=lm.read_text())
    arcs = [row for line in printed.split("\n") if len(row := line.split("\t")) > 3 and row[2] not in ("#0", "<eps>")]
    costs = sorted(((float([*row, 0][4]), row[2]) for row in arcs), reverse=True)
    return {word: cost for cost, word in costs}


def our_costs(lm):
    costs = sorted(((-float(weight) * math.log(10), words[-1]) for weight, words, _ in arpa_entries(lm)), reverse=True)
    return {word: pytest.approx(cost, abs=1e-4) for cost, word in costs if word not in ("<s>", "</s>")}


@pytest.mark.parametrize(
    "text",
    [
        f"Any notes\n\\1-grams:\np_1 wd_1\n\\end\\\n{LM}More notes\n",
        LM.replace("\n", " \r\n").replace("\t", "  "),
        LM.replace("yes", "y\u00a0es\u3000").replace("no", "\u3000"),
        LM.replace("yes", "\\yes").replace("no", "-1.5"),
        LM.replace("-0.6", "-6E-1").replace("-0.2", "+.2").replace("ngram 1=4", "ngram 1 = 5"),
    ],
)
def test_a_file_and_our_copy_of_it_are_read_as_kaldi_reads_it(tmp_path, text):
    (lm := tmp_path / "lm").write_bytes(text.encode())
    names = {word: word for word in [*read_unigrams(lm), "<s>", "</s>"]}
    assert rename_words(lm, names, tmp_path / "copy") == 5
    assert kaldis_costs(lm) == our_costs(lm) == kaldis_costs(tmp_path / "copy")


def test_an4s_own_lm_is_read(an4):
    assert kaldis_costs(an4 / "etc/an4.lm") == our_costs(an4 / "etc/an4.lm")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\\data\\", "data", "not an ARPA file"),
        ("\\end\\", "", "cut short"),
        ("-0.6\t", "-0,6\t", "line 8: expected a 1-gram"),
        ("-0.6\t", "nan\t", "line 8"),
        ("\tno\n", "\tno way\n", "line 9"),
        ("yes no", "yes", "line 12: expected a 2-gram"),
        ("\\1-grams:\n", "", "line 5: expected .1-grams"),
        ("\\2-grams:", "\\2-gram", "line 11"),
        ("</s>", "</S>", "no 1-gram for </s>"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, old, new, cause):
    (lm := tmp_path / "lm.gz").write_bytes(gzip.compress(LM.replace(old, new).encode()))
    with pytest.raises(EspressoError, match=cause):
        read_unigrams(lm), list(arpa_entries(lm))


WORD = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=3).filter(
    lambda word: word not in ("<s>", "#0")
)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(st.lists(WORD, min_size=1, max_size=4), min_size=1, max_size=4), st.integers(1, 6), st.integers(1, 2))
@example([["a", "b"]], 3, 2)
@example([["a"]], 3, 1)
def test_kaldi_reads_every_lm_that_we_write(sentences, order, min_count):
    words = sorted({word for each in sentences for word in each})
    with tempfile.TemporaryDirectory() as folder:
        write_lines(lm := Path(folder, "lm"), arpa(sentences, words, order, min_count))
        assert kaldis_costs(lm) == our_costs(lm) and sorted(read_unigrams(lm)) == words
        kept = ["<s>", "</s>", *words[1:]]
        rename_words(lm, {word: word for word in kept}, copy := Path(folder, "copy"))
        assert sorted(kaldis_costs(copy)) == sorted(read_unigrams(copy)) == words[1:]
        rename_words(lm, {word: str(number) for number, word in enumerate(kept, 1)}, copy)
        shell("arpa-to-const-arpa --bos-symbol=1 --eos-symbol=2 copy carpa", cwd=folder)
