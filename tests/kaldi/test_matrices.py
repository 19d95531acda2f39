import numpy as np
import pytest
from support import shell

from espresso_ext.kaldi.matrices import write_matrices
from espresso_ext.runtime.errors import EspressoError

MATRICES = [("é-語", np.array([[1.5, -2], [3, 4]], np.float32)), ("z", np.ones((1, 2), np.float32))]


@pytest.mark.parametrize("form", ["ark:out", "ark:| cat >out", "ark,t:out", "ark,t:| cat >out", "ark,scp:out,out.scp"])
def test_kaldi_reads_what_was_written(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    write_matrices(form, MATRICES)
    assert " ".join(shell("copy-matrix ark:out ark,t:-").split()) == "é-語 [ 1.5 -2 3 4 ] z [ 1 1 ]"


@pytest.mark.parametrize("options", ["ark,scp", "ark,t,scp"])
def test_the_archive_and_its_index_are_those_that_kaldi_writes(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ark").touch()  # As mktemp leaves it.
    write_matrices(f"{options}:a.ark,a.scp", MATRICES)
    shell(f"mkdir kaldi; copy-matrix scp:a.scp ark:- | (cd kaldi; copy-matrix ark:- {options}:a.ark,a.scp)")
    for name in ("a.ark", "a.scp"):
        assert (tmp_path / name).read_bytes() == (tmp_path / "kaldi" / name).read_bytes()


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("ark:| head -c 1 >/dev/null", "broken pipe"),
        ("ark:| cat >/dev/null; exit 3", "status 3"),
        ("ark,t:| cat >/dev/null; exit 3", "status 3"),
        ("ark,scp:only.ark", "not a wspecifier"),
        ("ark,scp:-,out.scp", "an scp of a stream"),
        ("ark:.", "is a folder"),
        ("out.ark", "not a wspecifier"),
    ],
)
def test_a_failed_reader_is_an_error(form, message):
    with pytest.raises(EspressoError, match=message):
        write_matrices(form, [("u", np.zeros((1000, 100), np.float32))])
