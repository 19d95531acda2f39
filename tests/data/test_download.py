"""Downloads from a server on loopback that breaks off, as real ones do."""

import io
import random
import runpy
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import ROOT, refusal, run, shell

from espresso_ext.data.corpora.download import download_file, unpack_tar
from espresso_ext.runtime.errors import EspressoError

CONTENT = random.Random(0).randbytes(30_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.takes_ranges else 0
        server.starts.append(start)
        body = server.body[start:]
        self.send_response(416 if not body else 206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.body, server.limit = f"http://127.0.0.1:{server.server_port}", CONTENT, None
        server.takes_ranges, server.starts = True, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def tar_of(*names):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(CONTENT)
            tar.addfile(member, io.BytesIO(CONTENT))
    return archive.getvalue()


@pytest.mark.parametrize(("takes_ranges", "starts"), [(True, [0, 1000]), (False, [0, 0])])
def test_an_interrupted_download_is_not_kept_and_resumes(server, tmp_path, takes_ranges, starts):
    server.limit, server.takes_ranges = 1000, takes_ranges
    with pytest.raises(EspressoError, match="after 1,000 of 30,000 bytes"):
        download_file(server.url, tmp_path / "file")
    assert not (tmp_path / "file").exists()
    server.limit = None
    download_file(server.url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT and server.starts == starts


def test_a_partial_file_that_is_too_long_is_fetched_again(server, tmp_path):
    (tmp_path / "file.partial").write_bytes(bytes(40_000))
    download_file(server.url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_librispeech_resumes_and_never_replaces_a_users_copy(server, tmp_path):
    server.body, server.limit = tar_of("LibriSpeech/LICENSE.TXT", "LibriSpeech/dev-clean-2/1/a.flac"), 20_000
    (own := tmp_path / "LibriSpeech/train-clean-5").mkdir(parents=True)
    (own / "notes").write_text("mine")
    script = ["egs/librispeech/local/download.py", "--url", server.url, "--subset", "mini", tmp_path]
    assert "connection closed" in refusal(*script) and not (tmp_path / "LibriSpeech/dev-clean-2").exists()
    server.limit = None
    run(*script)
    assert (tmp_path / "LibriSpeech/dev-clean-2/1/a.flac").read_bytes() == CONTENT and server.starts == [0, 20_000]
    assert (own / "notes").read_text() == "mine" and [path.name for path in tmp_path.iterdir()] == ["LibriSpeech"]


@pytest.mark.parametrize(
    "archive", [tar_of("a", "b")[:-4], tar_of("a")[:9000], tar_of("../a"), b"<html>"], ids=range(4)
)
def test_a_damaged_archive_is_refused(tmp_path, archive):
    (tmp_path / "archive").write_bytes(archive)
    with pytest.raises(EspressoError, match="cannot unpack"):
        unpack_tar(tmp_path / "archive", tmp_path / "out")
    assert not (tmp_path / "a").exists()


def test_speechocean762_is_unpacked_and_another_archive_is_refused(server, tmp_path):
    command = ["egs/speechocean762/local/download.py", "--url", f"{server.url}/corpus.tar.gz", tmp_path / "corpus"]
    server.body = tar_of("an4/README")
    assert "Give speechocean762's archive" in refusal(*command)
    server.body = tar_of("speechocean762/WAVE/1.WAV", "speechocean762/train/text")
    run(*command)
    assert (tmp_path / "corpus/train/text").read_bytes() == CONTENT


def test_outside_text_comes_from_a_fixed_commit_as_short_sentences(tmp_path):
    script = runpy.run_path(str(ROOT / "egs/speechocean762/local/download_text.py"))
    (books := tmp_path / "remote/books").mkdir(parents=True)
    (books / "a.txt").write_text("“Don’t _you_ know,\nMr. Fox?” said she. It was in 1865. " + "very " * 20)
    (books / "a.xml").write_text("not wanted")
    commit = "git add . && git -c user.name=a -c user.email=a@example.org commit -qm text"
    first = shell(f"git init -q; {commit}; git rev-parse HEAD; echo >books/a.txt; {commit}", cwd=books.parent).strip()
    [file] = script["check_out"](books.parent.as_uri(), first, "books/*.txt", tmp_path / "copy")
    assert list(script["short_sentences"](file)) == ["don't you know mr fox"]
    assert list(file.parent.iterdir()) == [file]
    with pytest.raises(EspressoError, match="cannot download"):
        script["check_out"]((tmp_path / "absent").as_uri(), first, "*", tmp_path / "other")
