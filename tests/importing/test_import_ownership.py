"""The importer never replaces a file that the user wrote."""

import pytest
from inprocess import refusal_here, run_here
from support import make_data_dir

IMPORT = "utils/import_data.py"


@pytest.fixture
def source(tmp_path):
    data = make_data_dir(tmp_path / "source", [8000, 9000])
    (data / "text").write_text("u00 YES\nu01 NO\n")
    return data


def test_a_data_dir_is_not_imported_over_itself(source, tmp_path):
    run_here(IMPORT, source, out := tmp_path / "out")
    assert str(out) in refusal_here(IMPORT, "--no-text", out, out)
    assert (out / "text").read_text() == "u00 YES\nu01 NO\n"


def test_a_file_that_was_put_in_the_folder_of_a_failed_import_is_kept(source, tmp_path):
    (source / "0.wav").rename(source / "moved")
    out = tmp_path / "out"
    assert "is missing" in refusal_here(IMPORT, source, out)
    (source / "moved").rename(source / "0.wav")
    (out / "text").write_text("u00 MINE\n")
    assert "text" in refusal_here(IMPORT, source, out)
    assert (out / "text").read_text() == "u00 MINE\n"
