import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_data_dir

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError

WORDS = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=5)


@given(
    st.dictionaries(WORDS, st.lists(WORDS, max_size=3)),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_a_table_reads_the_same_however_it_was_saved(table, mark, gap, ending):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "text")
        file.write_bytes((mark + ending.join(gap.join([key, *words]) for key, words in table.items())).encode())
        found = read_table(file, "utterance [words...]")
    assert {key: value.split() for key, value in found.items()} == table
    assert list(found) == sorted(table, key=str.encode)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("utt2spk", b"u00 u\nu01 u x\n", "utt2spk, line 2"),
        ("utt2spk", b"u00,u\nu01,u\n", "spaces or tabs"),
        ("utt2spk", b"u00 u\nu00 u\n", "line 2: u00 is there twice"),
        ("spk2utt", b"u u00\n", "disagree on speaker u"),
        ("text", b"u00 A\nu02 B\n", "lacks u01; it also has u02"),
        ("text", b"u00 A\nu01 <s> B\n", "utterance u01: '<s>'"),
        ("text", b"u00 A\nu01 caf\xe9\n", "line 2: not UTF-8"),
        ("text", "u00 A\nu01 B\n".encode("utf-16-le"), "line 1: not UTF-8 text: it holds NUL"),
        ("wav.scp", b"\n", "no utterances"),
        ("segments", b"u00 u00 0 0.1\nu01 other 0 0.1\n", "u01: wav.scp has no other"),
        ("segments", b"u00 u00 0 0.1\nu01 u01 0,0 0,1\n", "u01: 0,0 0,1 is not a start"),
        ("segments", b"u00 u00 0.2 0.1\n", "u00: 0.2 0.1 is not a start"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, content, message):
    data = make_data_dir(tmp_path / "data", [8000, 4000])
    assert DataDir(data).validate() == "2 utterances, 0.0 minutes, speakers: 1"
    (data / name).write_bytes(content)
    with pytest.raises(EspressoError, match=message):
        DataDir(data).validate()


def test_a_word_may_hold_a_joiner(tmp_path):
    data = make_data_dir(tmp_path / "data", [800])
    (data / "text").write_text("u00 a\u200cb\n", encoding="utf-8")
    assert DataDir(data).text() == {"u00": ["a\u200cb"]}
