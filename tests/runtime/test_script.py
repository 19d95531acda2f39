import os
import subprocess
import sys

import pytest


def script(body, **streams):
    code = f"import os, sys; from espresso_ext.runtime.script import run; run(lambda: {body})"
    return subprocess.run([sys.executable, "-c", code], **{"stderr": subprocess.PIPE} | streams, text=True)


@pytest.mark.parametrize("body", ["print('a', flush=True)", "print('a')", "print('a') or sys.exit()"])
def test_a_script_whose_reader_has_gone_ends_quietly(body):
    reader, writer = os.pipe()
    os.close(reader)
    done = script(body, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_any_other_broken_pipe_is_an_error():
    done = script("os.close((ends := os.pipe())[0]) or os.write(ends[1], b'a')", stdout=subprocess.PIPE)
    assert done.returncode == 1 and done.stderr.startswith("error: broken pipe: a program stopped")
