import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import contents

from espresso_ext.runtime.errors import EspressoError, EspressoWarning, as_script, inform, warn
from espresso_ext.runtime.ownership import publish_lines, publishing, publishing_file

pytestmark = pytest.mark.filterwarnings("ignore::espresso_ext.runtime.errors.EspressoWarning")


def test_our_own_file_is_replaced_and_so_is_a_copy_of_it(tmp_path):
    (tmp_path / "a").write_text("1\n")
    publish_lines(tmp_path / "a", [1])
    publish_lines(tmp_path / "a", [2])
    assert (tmp_path / "a").read_text() == "2\n"


def test_nothing_is_written_if_one_file_is_refused(tmp_path):
    (tmp_path / "b").write_text("mine")
    with pytest.raises(EspressoError, match=r"would overwrite .*/b"), publishing(tmp_path) as staged:
        for name in "abc":
            (staged / name).write_text("ours")
    assert contents(tmp_path) == {"b": b"mine"}


@pytest.mark.parametrize("editable", [False, True])
def test_a_file_that_was_read_is_not_replaced_even_through_a_link(tmp_path, editable):
    publish_lines(tmp_path / "real/a", [1])
    (tmp_path / "link").symlink_to("real")
    with (
        pytest.raises(EspressoError, match="from which it is made"),
        publishing_file(tmp_path / "real/a", editable, inputs=[tmp_path / "link/a"]) as file,
    ):
        file.write_text("2")


@given(st.lists(st.tuples(st.sampled_from(["edit", "write", "remove"]), st.integers(0, 2)), max_size=8), st.booleans())
def test_no_order_of_edits_and_writes_loses_the_latest_edit(actions, editable):
    with tempfile.TemporaryDirectory() as name:
        folder, latest = Path(name), None
        for number, (action, value) in enumerate(actions):
            if action == "edit":
                (folder / "a").write_bytes(latest := f"mine {number}".encode())
                continue
            with suppress(EspressoError), publishing(folder, editable, outdated=["a"]) as staged:
                if action == "write":
                    (staged / "a").write_text(str(value))
            if latest is None:
                assert contents(folder).get("a") == (str(value).encode() if action == "write" else None)
            else:
                assert latest == contents(folder)["a"] if editable else latest in contents(folder).values()


def test_a_script_prints_every_warning_and_a_library_call_prints_nothing(capsys):
    with as_script():
        warn("twice"), warn("twice"), inform("done")
    assert capsys.readouterr() == ("done\n", "warning: twice\n" * 2)
    with pytest.warns(EspressoWarning, match="once"):
        warn("once"), inform("done")
    assert capsys.readouterr() == ("", "")
