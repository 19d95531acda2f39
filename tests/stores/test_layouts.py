import itertools
from dataclasses import asdict

import lhotse
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import contents, refusal_here, run_here
from support import blobs, make_data_dir, make_store, shell

from espresso_ext import EspressoError, open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.ids import file_ids, safe_ids
from espresso_ext.data.tsv import Tsv
from espresso_ext.stores.convert import convert_store
from espresso_ext.stores.spec import CodeSpec

CONVERT = "utils/convert_store.py"
FEATURES = {"u00": blobs(24, 0), "u01": blobs(0, 0), "u02": blobs(49, 1)}


def token_store(path, arrays, size=300):
    arrays = {
        key: np.array(codes, np.uint16).reshape(len(codes), -1 if len(codes) else 1) for key, codes in arrays.items()
    }
    return make_store(path, arrays, codes=CodeSpec("kmeans", next(iter(arrays.values())).shape[1], size, "id"))


def convert(store, to, out, data=None, dedup=False, bpe_size=None, bpe_model=None):
    convert_store(store, to, out, data, dedup, bpe_size, bpe_model)
    return out


def assert_same(store, arrays):
    assert list(store) == list(arrays)
    for key, array in arrays.items():
        np.testing.assert_array_equal(store[key], array)
        np.testing.assert_array_equal(store.read(key, 3, 9), array[3:9])


@pytest.mark.parametrize("to", ["ark", "npy", "lhotse", "icefall"])
def test_what_is_written_opens_again(tmp_path, to):
    assert_same(open_store(convert(make_store(tmp_path / "dev", FEATURES), to, tmp_path / "my out")), FEATURES)


def test_kaldi_reads_our_archive_and_we_read_its_compressed_one(tmp_path):
    make_store(tmp_path / "dev", FEATURES)
    run_here(CONVERT, "--to", "ark", tmp_path / "dev", tmp_path / "a.ark")
    shell("copy-feats --compress scp:a.scp ark,scp:$PWD/b.ark,b.scp; copy-feats scp:b.scp ark,t:c.ark", cwd=tmp_path)
    for key, frames in open_store(tmp_path / "b.scp").items():
        np.testing.assert_allclose(frames, open_store(tmp_path / "c.ark")[key], rtol=1e-5)
        np.testing.assert_allclose(frames, FEATURES[key], atol=0.5)
    (tmp_path / "b.ark").write_bytes((tmp_path / "b.ark").read_bytes()[:-9])
    for name in ("b.ark", "b.scp"):
        with pytest.raises(EspressoError, match="cannot read"):
            dict(open_store(tmp_path / name))


def test_labels_and_cuts_follow_the_data_dir(tmp_path):
    from fairseq.data import Dictionary

    data = DataDir(make_data_dir(tmp_path / "data", [1040, 100, 720]))
    codes = {"u00": [7, 7, 299], "u01": [], "u02": [0, 1]}
    store, out = token_store(tmp_path / "dev", codes), tmp_path / "out"
    for to in ("km", "repcodec", "lhotse", "text"):
        convert(store, to, out, data)
    assert (out / "dev.km").read_text() == "7 7 299\n\n0 1\n"
    assert (out / "dev.txt").read_text() == "u00 7 7 299\nu01\nu02 0 1\n"
    assert (out / "dev.tsv").read_text() == f"{data.path}\n0.wav\t1040\n1.wav\t100\n2.wav\t720\n"
    assert (out / "tokens").read_text() == f"{data.path}\n0.wav\t7 7 299\n1.wav\t\n2.wav\t0 1\n"
    assert Dictionary.load(str(out / "dict.km.txt")).index("299") == 303
    cuts = lhotse.load_manifest(out / "dev_cuts.jsonl.gz")
    assert {cut.id: cut.load_codebook_indexes()[:, 0].tolist() for cut in cuts} == codes
    assert cuts[0].load_audio().shape == (1, 1040) and asdict(cuts[0].supervisions[0])["text"] == "A"


def read_rows(file):
    return {key: list(map(int, values)) for key, *values in map(str.split, file.read_text().splitlines())}


def test_repeats_and_bpe_can_be_undone(tmp_path):
    import sentencepiece

    random, words = np.random.default_rng(0), [[1, 1, 2, 3], [4, 5, 5, 5], [2, 6, 1]]
    said = {f"u{i}": [code for pick in random.integers(3, size=i) for code in words[pick]] for i in range(1, 40)}
    sets = {"train": said, "dev": {"new": [9, 9, 8, *words[0]], "none": []}}
    for (name, codes), flag in zip(
        sets.items(), ["--bpe-size=20", f"--bpe-model={tmp_path}/out/bpe.model"], strict=True
    ):
        token_store(tmp_path / name, codes, 10)
        run_here(CONVERT, "--to", "text", "--dedup", flag, tmp_path / name, tmp_path / "out")
        model = sentencepiece.SentencePieceProcessor(str(tmp_path / "out/bpe.model"))
        durations = read_rows(tmp_path / f"out/{name}.durations")
        for key, pieces in read_rows(tmp_path / f"out/{name}.txt").items():
            runs = [(code, len(list(group))) for code, group in itertools.groupby(codes[key])]
            assert [ord(letter) - 0x4E00 for letter in model.decode(pieces)] == [code for code, _ in runs]
            assert len(durations[key]) == len(pieces) and sum(durations[key]) == len(codes[key])
    assert len(read_rows(tmp_path / "out/train.txt")["u39"]) < 45
    again = [CONVERT, "--to", "text", f"--bpe-model={tmp_path}/out/bpe.model"]
    assert "made with --dedup" in refusal_here(*again, tmp_path / "dev", tmp_path / "again")
    make_store(tmp_path / "other", {"u": np.ones((3, 1), np.uint16)}, codes=CodeSpec("kmeans", 1, 10, "other"))
    assert "another quantizer" in refusal_here(*again, "--dedup", tmp_path / "other", tmp_path / "again")


def test_an_earlier_conversion_is_never_lost_in_silence(tmp_path):
    dev, test = (token_store(tmp_path / name, {name: [1, 1]}).path for name in ("dev", "test"))
    for _ in range(2):
        run_here(CONVERT, "--to", "repcodec", dev, out := tmp_path / "out")
    assert "tokens is there already" in refusal_here(CONVERT, "--to", "repcodec", test, out)
    run_here(CONVERT, "--to", "text", "--dedup", dev, out)
    assert f"replaced {out}/dev.txt" in run_here(CONVERT, "--to", "text", dev, out)
    assert (out / "dev.txt").read_text() == "dev 1 1\n" and not (out / "dev.durations").exists()


@pytest.mark.parametrize(("to", "name"), [("km", "dev.tsv"), ("km", "dict.km.txt"), ("ark", "dev.scp")])
def test_a_conversion_overwrites_none_of_the_users_files(tmp_path, to, name):
    (out := tmp_path / "own").mkdir()
    (out / name).write_text("mine")
    assert name in refusal_here(CONVERT, "--to", to, token_store(tmp_path / "dev", {"u": [1]}).path, out)
    assert contents(out) == {name: b"mine"}


@pytest.mark.parametrize(
    "form", ["scp:{}.scp", "scp,p: {}.scp", "ark,s,cs:{}.ark", "b,ark:{}.ark", "ark:copy-feats scp:{}.scp ark,t:- |"]
)
def test_an_rspecifier_opens(tmp_path, form):
    arrays = {"a": np.arange(24.0).reshape(12, 2), "b": np.ones((1, 2))}
    convert(make_store(tmp_path / "dev", arrays), "ark", tmp_path / "out")
    assert_same(open_store(form.format(tmp_path / "out/dev")), arrays)


@pytest.mark.parametrize(("name", "message"), [("scp:nowhere", "nowhere, which is missing"), ("ark:false |", "failed")])
def test_a_bad_rspecifier_is_named(name, message):
    with pytest.raises(EspressoError, match=message):
        open_store(name)


def test_an_archive_of_tokens_names_its_quantizer_until_it_is_changed(tmp_path):
    tokens = token_store(tmp_path / "dev", {"u": [7, 299], "v": []})
    out = convert(tokens, "ark", tmp_path / "out")
    for found in (open_store(f"scp:{out}/dev.scp"), open_store(out / "dev.ark")):
        assert found.spec == tokens.spec and found["u"].dtype == np.uint16 and found["u"].tolist() == [[7], [299]]
    (out / "dev.ark").write_text("u [ 0.5 ]\n")
    assert open_store(out / "dev.ark").spec.is_foreign


def test_the_bit_rate_counts_every_codebook(tmp_path):
    assert token_store(tmp_path / "a", {"u": [[1, 2]]}, 256).spec.bit_rate == 800


def test_a_repeat_is_a_whole_row(tmp_path):
    out = convert(token_store(tmp_path / "a", {"u": [[1, 2], [1, 2], [1, 3]]}), "text", tmp_path / "out", dedup=True)
    assert (out / "a.txt").read_text() == "u 1,2 1,3\n" and (out / "a.durations").read_text() == "u 2 1\n"
    assert "has 2 codebooks" in refusal_here(CONVERT, "--to", "km", tmp_path / "a", out)
    assert "not shortened tokens" in refusal_here(CONVERT, "--to", "lhotse", "--dedup", tmp_path / "a", out)


def test_icefalls_cuts_open(reference):
    frames, codes = (np.load(reference / f"mvq/{name}.npy")[:300] for name in ("frames", "codes"))
    for name, expected in [("9layer-memory_manifest.json", frames), ("cuts_with_codebook_indexes.jsonl", codes)]:
        np.testing.assert_array_equal(np.concatenate(list(open_store(reference / "mvq" / name).values())), expected)


def test_shards_that_do_not_fit_together_are_refused(tmp_path):
    def write(name, frames, lengths, dim=16):
        np.save(tmp_path / f"{name}.npy", blobs(frames, 0)[:, :dim].copy())
        (tmp_path / f"{name}.len").write_text(lengths)

    def refused(path, message):
        with pytest.raises(EspressoError, match=message):
            open_store(path)

    write("train_0_2", 5, "2\r\n\r\n3\r\n")
    refused(tmp_path, r"train_1_2\.npy is missing")
    write("train_1_2", 4, "5\n")
    refused(tmp_path, "adds up to 5 frames")
    write("train_1_2", 4, "4\n", dim=8)
    refused(tmp_path, "mixes the dimensions")
    write("train_1_2", 4, "4\n")
    write("dev_0_1", 1, "1\n")
    refused(tmp_path, "several sets")
    assert open_store(tmp_path / "train").lengths() == {"0": 2, "1": 3, "2": 4}
    (tmp_path / "train.tsv").write_text("root\na\t720\nb\t1040\n")
    refused(tmp_path / "train", "has 2 utterances")


@given(st.lists(st.text("a-2 é\t/\0", max_size=4), max_size=12))
def test_ids_are_unique_and_safe(names):
    ids = safe_ids(names)
    assert len(set(ids)) == len(names) and all(each.isprintable() and len(each.split()) == 1 for each in ids)


def test_equal_file_names_get_their_folders(tmp_path):
    assert file_ids([tmp_path / "a/x.wav", tmp_path / "b c/x.wav"]) == ["a-x", "b_c-x"]


def test_a_tsv_may_be_quoted_and_a_title_in_it_is_named(tmp_path):
    (tmp_path / "a.tsv").write_text('"audio"\n"a b.wav"\t"400"\n')
    assert Tsv.read(tmp_path / "a.tsv") == Tsv(tmp_path / "a.tsv", "audio", ["a b.wav"], [400])
    (tmp_path / "a.tsv").write_text("audio\nMy corpus\na.wav\t400\n")
    with pytest.raises(EspressoError, match="line 2: 'My corpus' has no tab"):
        Tsv.read(tmp_path / "a.tsv")
