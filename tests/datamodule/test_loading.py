"""The data module: each option's effect, and what it promises of order, ranks and frame targets."""

import argparse
import gzip
import json
import random
from itertools import islice, pairwise

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from lhotse import CutSet, Fbank, MonoCut, NumpyFilesWriter, Recording, SupervisionSegment
from lhotse.dataset import K2SpeechRecognitionDataset
from lhotse.supervision import AlignmentItem
from lhotse.utils import fastcopy
from support import make_data_dir, make_store, noise, run

from espresso_ext import DataModule, EspressoError, GigaSpeechDataModule, open_store
from espresso_ext.datamodule.options import LoaderOptions
from espresso_ext.datamodule.sampler import Sampler

PLAIN = {"num_workers": 0, "num_workers_inner": 0, "max_duration": 12, "shuffle": False, "concatenate_cuts": False}
PLAIN |= {"enable_musan": False, "enable_spec_aug": False}


def bursts(labels, seed):
    """20 ms for each label: loud for an odd one."""
    return np.repeat(np.where(labels % 2, 3, 0.003), 320).astype(np.float32) * noise(320 * len(labels), seed)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """24 cuts from one recording, with stored features and with `codes` that say where the audio is loud."""
    folder, rng = tmp_path_factory.mktemp("cuts"), np.random.default_rng(0)
    labels = np.repeat(np.arange(480), 10)
    soundfile.write(folder / "all.wav", bursts(labels, 0), 16000, "FLOAT")
    recording, cuts = Recording.from_file(folder / "all.wav"), []
    with NumpyFilesWriter(folder / "arrays") as writer:
        for i in range(24):
            start, samples = 4 * i + 0.14 * (i % 2), int(rng.integers(4000, 48000))
            said = SupervisionSegment(f"u{i}", "all", 0, samples / 16000, text=f"WORD {i}")
            said.alignment = {"word": [AlignmentItem("WORD", 0.1, 0.1)]}
            cut = MonoCut(said.id, start, said.duration, 0, [said], recording=recording)
            codes = labels[round(start * 50) :][: (samples - 80) // 320, None]
            cut.codes = writer.store_array(f"codes{i}", codes, 0.02, 0, start)
            cuts.append(cut.compute_and_store_features(Fbank(), writer))
        soundfile.write(folder / "hum.wav", noise(24000, 1), 16000)
        hum = Recording.from_file(folder / "hum.wav").to_cut().compute_and_store_features(Fbank(), writer)
    for name in ("train", "dev", "test"):
        CutSet.from_cuts(cuts).to_file(folder / f"cuts_{name}.jsonl.gz")
    CutSet.from_cuts([hum]).to_file(folder / "cuts_musan.json.gz")
    return folder


def module(folder, **options):
    return DataModule(feature_dir=folder, **PLAIN | options)


def train(folder, **options):
    return list(module(folder, **options).train_dataloaders())


def texts(batches):
    return [batch["supervisions"]["text"] for batch in batches]


def flat(batches):
    return [text for each in texts(batches) for text in each]


def rows(batch):
    said = batch["supervisions"]
    return list(dict(zip(said["sequence_idx"].tolist(), said["cut"], strict=True)).values())


def padding(batches):
    return 1 - sum(b["input_lengths"].sum() for b in batches) / sum(b["inputs"][..., 0].numel() for b in batches)


def same(these, those):
    return len(these) == len(those) and all(
        torch.equal(a["inputs"], b["inputs"]) for a, b in zip(these, those, strict=True)
    )


def test_the_flags_have_icefalls_names_and_defaults():
    parser = argparse.ArgumentParser()
    GigaSpeechDataModule.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--world-size", default=4)
    options = GigaSpeechDataModule(parser.parse_args(["--shuffle", "0", "--small-dev", "True", "--subset", "xl"])).args
    assert (options.shuffle, options.small_dev, options.subset, options.seed) == (False, True, "XL", 7)
    assert (str(options.feature_dir), options.max_duration, options.num_buckets) == ("exp/giga_data", 500, 30)
    assert (options.num_workers, options.num_workers_inner, options.concatenate_cuts) == (4, 16, True)
    for name, value in {"max_duration": 0, "context_direction": "up", "shuffle": "maybe", "max_frames": 1}.items():
        with pytest.raises(EspressoError, match=name):
            DataModule(**{name: value})


@pytest.mark.parametrize("options", [{}, {"concatenate_cuts": True, "gap": 0.1, "enable_musan": True}])
def test_batches_are_those_that_lhotse_makes_of_the_same_cuts(folder, options):
    for batch in train(folder, **options):
        theirs = K2SpeechRecognitionDataset(return_cuts=True)[CutSet.from_cuts(rows(batch))]
        order = [[cut.id for cut in rows(theirs)].index(cut.id) for cut in rows(batch)]
        np.testing.assert_allclose(batch["inputs"].clamp_min(-15), theirs["inputs"][order].clamp_min(-15), atol=2e-3)
        assert batch["supervisions"].keys() == theirs["supervisions"].keys()
        for name in batch["supervisions"].keys() - {"cut"}:
            assert str(batch["supervisions"][name]) == str(theirs["supervisions"][name])


def test_max_duration_is_filled_and_never_passed(folder):
    for limit in (6, 20):
        seconds = [sum(cut.duration for cut in rows(batch)) for batch in train(folder, max_duration=limit)]
        assert limit - 3 < min(seconds[:-1]) and max(seconds) <= limit
    assert texts(train(folder, max_duration=0.1)) == [[f"WORD {i}"] for i in range(24)]


def test_buckets_and_concatenation_cut_the_padding(folder):
    buckets = [padding(train(folder, bucketing_sampler=True, num_buckets=count)) for count in (1, 2, 8)]
    assert padding(train(folder, num_buckets=8)) == buckets[0] > buckets[1] > buckets[2]
    assert padding(train(folder, concatenate_cuts=True, gap=0)) < 0.7 * buckets[0]


@pytest.mark.parametrize(("gap", "factor"), [(0.1, 1), (0.5, 3)])
def test_joined_cuts_keep_their_gap_and_their_limit_in_train_and_dev(folder, gap, factor):
    data = module(folder, concatenate_cuts=True, gap=gap, duration_factor=factor)
    for loader in (data.train_dataloaders(), data.valid_dataloaders()):
        cuts = [
            (cut, max(each.duration for c in rows(b) for each in c.supervisions)) for b in loader for cut in rows(b)
        ]
        gaps = [b.start - a.end for cut, _ in cuts for a, b in pairwise(cut.supervisions)]
        assert gaps and gap - 1e-6 <= min(gaps) and max(gaps) <= gap + 0.04
        assert 0.8 * factor < max(cut.duration / longest for cut, longest in cuts) <= factor + 1e-6
    assert sum(len(batch["inputs"]) for batch in data.test_dataloaders()) == 24


@pytest.mark.parametrize("on_the_fly", [False, True])
def test_noise_covers_half_the_training_cuts_and_their_gaps_at_10_to_20_db(folder, on_the_fly):
    options = {"on_the_fly_feats": on_the_fly, "concatenate_cuts": True, "duration_factor": 2, "gap": 0.3}
    data, ratios, count = module(folder, enable_musan=None, **options), [], 0
    for noisy, clean in zip(data.train_dataloaders(), train(folder, **options), strict=True):
        for a, b, length in zip(noisy["inputs"], clean["inputs"], clean["input_lengths"], strict=True):
            count += 1
            if not torch.equal(a, b):
                assert a[: length - 6].mean(1).min() > -10
                ratios.append(10 * (b.exp().sum() / (a.exp().sum() - b.exp().sum())).log10())
    assert 0.2 < len(ratios) / count < 0.8 and min(ratios) > 9 and max(ratios) < 21.5
    assert same(list(data.valid_dataloaders()), train(folder, **options))


def test_missing_noise_is_said(folder, tmp_path):
    with pytest.warns(UserWarning, match="no noise is mixed in"):
        module(tmp_path, enable_musan=None).train_dataloaders(module(folder).train_cuts())
    with pytest.raises(EspressoError, match=r"cuts_musan\.jsonl\.gz is missing"):
        module(tmp_path, enable_musan=True).train_dataloaders(module(folder).train_cuts())


def test_specaugment_masks_and_warps_only_where_there_are_no_frame_targets(folder):
    def new_values(batches):
        """The most that an utterance has. Masks add only its mean."""
        pairs = zip(batches, train(folder), strict=True)
        return max(len(a[a != b].unique()) for x, y in pairs for a, b in zip(x["inputs"], y["inputs"], strict=True))

    data, before = module(folder, enable_spec_aug=True), (random.getstate(), torch.get_rng_state())
    bare = data.train_cuts().map(lambda cut: fastcopy(cut, custom=None))
    assert new_values(list(data.train_dataloaders())) == 1 and new_values(list(data.train_dataloaders(bare))) > 1000
    assert (
        new_values(list(module(folder, enable_spec_aug=True, spec_aug_time_warp_factor=0).train_dataloaders(bare))) == 1
    )
    assert random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])
    with pytest.raises(EspressoError, match="warping would misalign the frames with their codes"):
        train(folder, enable_spec_aug=True, spec_aug_time_warp_factor=80)


@pytest.mark.full
def test_features_on_the_fly_are_the_stored_ones_and_our_steps(folder, tmp_path):
    data = module(folder, on_the_fly_feats=True)
    bare = data.train_cuts().drop_features()
    for a, b in zip(data.train_dataloaders(bare), train(folder), strict=True):
        np.testing.assert_allclose(a["inputs"], b["inputs"], atol=1e-4)
    with pytest.raises(EspressoError, match="--on-the-fly-feats true"):
        list(module(folder).train_dataloaders(bare))

    make_data_dir(tmp_path / "test", [5000, 7000])
    soundfile.write(tmp_path / "test/0.wav", noise(10_000).reshape(-1, 2), 8000)
    run("utils/make_cuts.py", tmp_path / "test", tmp_path / "cuts")
    run("steps/dump_features.py", "--encoder", "fbank", tmp_path / "test", tmp_path / "feats")
    [batch] = module(tmp_path / "cuts", on_the_fly_feats=True).test_dataloaders()
    for cut, x, length in zip(rows(batch), batch["inputs"], batch["input_lengths"], strict=True):
        np.testing.assert_allclose(x[:length], open_store(tmp_path / "feats")[cut.id], atol=1e-2)


def test_cuts_are_returned_if_wanted_and_a_list_of_sets_gives_a_list(folder):
    assert "cut" not in train(folder, return_cuts=False)[0]["supervisions"]
    cuts = module(folder).test_cuts()
    assert [len(flat(each)) for each in module(folder).test_dataloaders([cuts, cuts.subset(first=3)])] == [24, 3]


def test_time_warping_is_seeded_and_leaves_the_loops_generators_alone(folder):
    options = {"enable_spec_aug": True, "spec_aug_time_warp_factor": 20}
    data = module(folder, **options)
    cuts = data.train_cuts().map(lambda cut: fastcopy(cut, custom=None)).to_eager()
    passes = []
    for seed in range(2):
        np.random.seed(seed)
        passes.append(list(data.train_dataloaders(cuts)))
        assert np.random.rand() == np.random.RandomState(seed).rand()
    assert same(*passes)


@pytest.mark.parametrize("wrong", [{"cuts": "cuts.jsonl.gz"}, {"targets": "ali"}, {"targets": {"inputs": "ali"}}])
def test_arguments_of_the_wrong_kind_are_refused(folder, wrong):
    with pytest.raises(EspressoError, match=f"^the {next(iter(wrong))} are"):
        module(folder).train_dataloaders(**wrong)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_change_no_batch_and_report_a_fault_plainly(folder):
    options = {"shuffle": True, "enable_musan": True, "enable_spec_aug": True, "concatenate_cuts": True}
    data = module(folder, num_workers=2, num_workers_inner=3, **options)
    loader = data.train_dataloaders()
    assert loader.num_workers == 2 and same(list(loader), train(folder, **options))
    with pytest.raises(EspressoError, match=r"^cannot read the features of cut u\d+: .*/nowhere") as caught:
        list(
            data.train_dataloaders(
                data.train_cuts().map(
                    lambda cut: fastcopy(cut, features=fastcopy(cut.features, storage_path="/nowhere"))
                )
            )
        )
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(("direction", "before"), [("left", 1), ("right", 0), ("center", 0.5), ("random", None)])
def test_a_context_window_widens_with_real_audio(folder, direction, before):
    options = {"context_window": 3.5, "context_direction": direction, "on_the_fly_feats": True}
    data, wave = module(folder, **options), soundfile.read(folder / "all.wav", dtype="float32")[0]
    cuts = list(data.train_cuts())
    shares = [cut.supervisions[0].start / (3.5 - cut.supervisions[0].duration) for cut in cuts[1:]]
    assert {cut.duration for cut in cuts[1:]} == {3.5} and cuts[0].start == 0
    assert np.std(shares) > 0.2 if before is None else np.allclose(shares, before, atol=0.08)
    np.testing.assert_array_equal(cuts[5].load_audio()[0], wave[round(cuts[5].start * 16000) :][:56000])
    assert max(cut.duration for cut in data.valid_cuts() + data.test_cuts()) <= 3
    data = module(folder, use_context_for_test=True, **options)
    assert data.valid_cuts()[3].duration == data.test_cuts()[3].duration == 3.5


def test_each_epoch_has_a_new_seeded_order_and_the_endless_loader_goes_on(folder):
    loader = module(folder, shuffle=True).train_dataloaders()
    epochs = [texts(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2] and all(len({t for b in each for t in b}) == 24 for each in epochs)
    loader.sampler.set_epoch(1)
    assert texts(loader) == epochs[1] and texts(train(folder, shuffle=True, seed=1)) != epochs[0]
    endless = module(folder, shuffle=True).inexhaustible_train_dataloaders()
    assert texts(islice(endless, sum(map(len, epochs)))) == [batch for each in epochs for batch in each]
    assert texts(module(folder, shuffle=True).valid_dataloaders()) == texts(train(folder))


def test_a_resumed_loader_goes_on_from_the_batch_that_the_loop_had_reached(folder):
    options = {"shuffle": True, "enable_musan": True, "enable_spec_aug": True, "max_duration": 6}
    first = module(folder, num_workers=1, **options).inexhaustible_train_dataloaders()
    batches = iter(first)
    list(islice(batches, 11))
    state, second = (
        json.loads(json.dumps(first.state_dict())),
        module(folder, **options).inexhaustible_train_dataloaders(),
    )
    second.load_state_dict(state)
    assert state["epoch"] == 1 and state["batches"] > 0 and same(list(islice(second, 9)), list(islice(batches, 9)))
    with pytest.raises(EspressoError, match=r"max_duration 6\.0, but has 12"):
        module(folder, shuffle=True).train_dataloaders().load_state_dict(state)


@given(st.lists(st.floats(0.1, 30), min_size=5, max_size=60), st.integers(1, 5), st.floats(1, 99), st.integers(1, 9))
def test_ranks_get_every_cut_once_and_as_many_batches(durations, world_size, limit, buckets):
    cuts = CutSet.from_cuts(MonoCut(f"{i:02}", 0, seconds, 0) for i, seconds in enumerate(durations))
    options = LoaderOptions(max_duration=limit, bucketing_sampler=True, num_buckets=buckets)
    ranks = [[plan.cuts for plan in Sampler(cuts, options, True, rank, world_size)] for rank in range(world_size)]
    assert len(set(map(len, ranks))) == 1 and all(batch for each in ranks for batch in each)
    assert sorted(cut.id for each in ranks for batch in each for cut in batch) == list(cuts.ids)


def test_the_ranks_of_a_module_share_the_cuts(folder):
    shares = [flat(train(folder, rank=rank, world_size=3, shuffle=True)) for rank in range(3)]
    assert sorted(text for each in shares for text in each) == sorted(flat(train(folder))) and all(shares)


def check_aligned(batches, name="codes"):
    """Inside each run of a label, and up to 20 ms from its ends, the audio is as loud as the label says."""
    checked = 0
    for batch in batches:
        loudness = batch["inputs"].logsumexp(2)
        for x, labels in zip(loudness, batch[name][..., 0], strict=True):
            inside = (labels[:-2] == labels[2:]) & (labels[2:] >= 0)
            frames = inside.nonzero()[:, 0] + 1
            assert torch.equal(x[2 * frames] > x.max() - 2, labels[frames] % 2 == 1) or not (labels[frames] % 2).any()
            checked += len(frames)
    return checked


@pytest.mark.parametrize("on_the_fly", [False, True])
@pytest.mark.parametrize("source", ["attached", "store"])
def test_frame_targets_follow_their_speech(folder, tmp_path, on_the_fly, source):
    options = {"concatenate_cuts": True, "duration_factor": 3, "gap": 0.13, "enable_musan": True}
    data = module(folder, on_the_fly_feats=on_the_fly, **options)
    cuts, stores = data.train_cuts(), None
    total = sum(cut.codes.num_frames for cut in cuts)
    if source == "store":
        stores = {"codes": make_store(tmp_path / "codes", {cut.id: cut.codes.load() for cut in cuts}).path}
        cuts = cuts.map(lambda cut: fastcopy(cut, custom=None))
    batches = list(data.train_dataloaders(cuts, stores))
    assert sum((batch["codes"] >= 0).sum() for batch in batches) == total and check_aligned(batches) > 0.7 * total

    long = [cut for cut in cuts if cut.duration > 1]
    changed = [cut.truncate(offset=0.26, duration=cut.duration - 0.5) for cut in long]
    changed += [cut.pad(cut.duration + 0.36, direction="both") for cut in long]
    changed += [
        long[0].pad(3.2).append(long[1]).truncate(offset=0.5),
        long[2].mix(long[3].truncate(duration=1), snr=20),
    ]
    assert check_aligned(data.train_dataloaders(CutSet.from_cuts(changed), stores)) > total
    if on_the_fly:
        wide = module(folder, on_the_fly_feats=True, context_window=3.5)
        batches = list(wide.train_dataloaders(wide.widened(cuts), stores))
        assert sum((batch["codes"] >= 0).sum() for batch in batches) == total and check_aligned(batches) > 0.7 * total


def test_what_would_break_the_targets_or_the_text_is_refused(folder, tmp_path):
    data = module(folder, on_the_fly_feats=True)
    a, b = [cut.drop_features() for cut in data.train_cuts() if cut.duration > 2][1:3]
    bare, store = fastcopy(a, custom=None), {"codes": make_store(tmp_path / "codes", {a.id: b.codes.load()[:50]})}
    cases = [
        ([a.perturb_speed(1.1)], None, "frames of 0.02 s from"),
        ([a.perturb_speed(0.9)], None, "frames of 0.02 s from"),
        ([fastcopy(a, custom={"codes": fastcopy(a.codes, start=0)})], None, "frames of 0.02 s from 0.00"),
        ([a.mix(b)], None, "two utterances at once"),
        ([b, bare], None, f"{a.id} has no codes"),
        ([bare], store, f"lasts {a.duration:.2f} s, but has 50 frames"),
        ([bare.truncate(duration=1)], None, "only a part of the utterance"),
    ]
    for cuts, targets, message in cases:
        with pytest.raises(EspressoError, match=message):
            list(data.train_dataloaders(CutSet.from_cuts(cuts), targets))


def test_exported_tokens_of_segments_are_placed_at_their_start(folder, tmp_path):
    (tmp_path / "wav.scp").write_text(f"all {folder}/all.wav\n")
    (tmp_path / "segments").write_text("u all 4.1 6.1\n")
    make_store(tmp_path / "test", {"u": np.repeat(np.arange(20, 31), 10)[5:105, None].astype(np.uint8)})
    run("utils/convert_store.py", "--to", "lhotse", "--data-dir", tmp_path, tmp_path / "test", tmp_path / "out")
    cuts = CutSet.from_file(tmp_path / "out/test_cuts.jsonl.gz")
    assert len(cuts[0].load_codebook_indexes()) == 100
    assert check_aligned(module(folder, on_the_fly_feats=True).test_dataloaders(cuts), "codebook_indexes") > 70


def write_giga(folder, name, cut, count, first=0):
    folder.mkdir(exist_ok=True)
    said = [fastcopy(cut.supervisions[0], text=str(i), alignment=None) for i in range(first, first + count)]
    cuts = (fastcopy(cut, id=each.text, supervisions=[each], custom=None) for each in said)
    CutSet.from_cuts(cuts).to_file(folder / f"gigaspeech_cuts_{name}.jsonl.gz")


def test_gigaspeechs_subsets_suffixes_and_small_dev(folder, tmp_path):
    cut = module(folder).train_cuts()[0]
    for name, count in {"XS": 2, "S": 3, "M": 4, "L": 50, "DEV": 1100, "TEST": 5, "XS_left9.0": 6}.items():
        write_giga(tmp_path, name, cut, count)
    for piece in range(3):
        write_giga(tmp_path / "gigaspeech_XL_split", f"XL.{piece:08}", cut, 20, 20 * piece)

    def giga(**options):
        return GigaSpeechDataModule(feature_dir=tmp_path, **PLAIN | options)

    sets = [giga(subset=name).train_cuts() for name in ("XS", "S", "M", "L", "XL")]
    assert [(len(list(iter(each))), each.is_lazy) for each in sets] == [(2, 0), (3, 0), (4, 0), (50, 1), (60, 1)]
    assert [len(each) for each in (giga().valid_cuts(), giga(small_dev=True).valid_cuts(), giga().test_cuts())] == [
        1100,
        1000,
        5,
    ]
    assert len(giga(context_window=9, context_direction="left").train_cuts()) == 6
    loader = giga(subset="XL", shuffle=True, bucketing_sampler=True).train_dataloaders()
    first, second = (list(map(int, flat(loader))) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(60)) and first != second


def test_a_lazy_manifest_is_read_only_as_far_as_the_buffer(monkeypatch):
    monkeypatch.setattr("espresso_ext.datamodule.sampler.SHUFFLE_BUFFER", 50)
    monkeypatch.setattr("espresso_ext.datamodule.sampler._CUTS_FOR_BUCKETS", 50)
    source = map(lambda i: MonoCut(str(i), 0, 1 + i % 7, 0), range(10**9))  # noqa: C417 (a generator would be closed)
    options = LoaderOptions(max_duration=30, bucketing_sampler=True, num_buckets=7)
    batches = [plan.cuts for plan in islice(Sampler(CutSet(source), options, True, 0, 1), 20)]
    ids = [int(cut.id) for batch in batches for cut in batch]
    assert (
        int(next(source).id) < 400 and ids != sorted(ids) and max(np.ptp([c.duration for c in b]) for b in batches) <= 3
    )


def test_a_manifest_may_be_untidy_and_a_fault_names_its_line(folder, tmp_path):
    lines = gzip.decompress((folder / "cuts_test.jsonl.gz").read_bytes()).decode().splitlines()
    file = tmp_path / "cuts_test.jsonl.gz"
    file.write_bytes(gzip.compress(("\ufeff" + "\r\n\r\n".join(lines)).encode()))
    assert len(module(tmp_path).test_cuts()) == 24
    for data, message in [
        (gzip.compress(f"{lines[0]}\n{lines[1][:-9]}".encode()), "line 2"),
        (file.read_bytes()[:-30], "cannot read"),
    ]:
        file.write_bytes(data)
        with pytest.raises(EspressoError, match=message):
            module(tmp_path).test_cuts()
