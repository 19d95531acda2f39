"""The sequences of steps that a recipe calls as one. Each function yields the commands, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.recipe.commands import Command
from espresso_ext.runtime.values import is_neural_lm

SCRIPTS = ("make_alignments.py", "score_gmm.py", "prepare_lfmmi.py", "prepare_student.py", "rescore_sets.py")
"""The scripts in steps/ that run these sequences. Each can print its commands, with --dry-run."""


@dataclass(frozen=True)
class GmmTraining:
    leaves: int
    gaussians: int
    sample_rate: int
    mono_hours: float | None
    tri_hours: float | None
    train_set: str
    gmm_set: str
    own_words: bool
    tree_of: Path | None


def make_alignments(
    data: Path, lexicon: Path, lang: Path, gmm: Path, training: GmmTraining, cmd: str, nj: int
) -> Iterator[Command]:
    train, tree = training.gmm_set, ["--tree-of", training.tree_of] if training.tree_of else []
    words = ["--words-of", data / train, "--words-of", data / "dev"] if training.own_words else []
    yield ["steps/prepare_lang.py", "--cmd", cmd, *words, lexicon, lang]
    make_mfcc: Command = ["steps/make_mfcc.py", "--cmd", cmd, "--nj", nj, "--sample-rate", training.sample_rate]
    for name in dict.fromkeys([train, "dev", "test", training.train_set]):
        yield [*make_mfcc, data / name, gmm / "mfcc" / name]
    mono_set = f"{train}_short" if training.mono_hours else train
    tri_set = triphone_set(train, training.tri_hours)
    subsets = [(mono_set, training.mono_hours, ["--shortest"]), (tri_set, training.tri_hours, [])]
    for name, hours, flags in subsets:
        if hours:
            yield ["utils/subset_data_dir.py", "--hours", hours, *flags, data / train, data / name]
            yield [*make_mfcc, "--subset-of", gmm / "mfcc" / train, data / name, gmm / "mfcc" / name]

    def corpus(name: str) -> list[Path]:
        return [data / name, gmm / "mfcc" / name, lang]

    yield ["steps/train_gmm.py", "--cmd", cmd, *corpus(mono_set), gmm / "mono"]
    triphones = ["--start-from", gmm / "mono", "--leaves", training.leaves, "--gaussians", training.gaussians]
    yield ["steps/train_gmm.py", "--cmd", cmd, *triphones, *tree, *corpus(tri_set), gmm / "tri"]
    for name in (training.train_set, "dev"):
        yield ["steps/align.py", "--cmd", cmd, *corpus(name), gmm / "tri", gmm / "ali" / name]


def triphone_set(train: str, hours: float | None) -> str:
    """The set that the triphones are trained on, if they take only so many hours of `train`."""
    return f"{train}_gmm" if hours else train


def make_gmm_graph(lang: Path, lm: Path, gmm: Path, out: Path, lexicon: Path | None, cmd: str) -> Iterator[Command]:
    if lexicon:
        yield ["steps/prepare_lang.py", "--cmd", cmd, lexicon, lang]
    yield ["steps/make_graph.py", "--cmd", cmd, lang, lm, gmm / "tri", out / "graph"]


def score_gmm(data: Path, gmm: Path, out: Path, scoring: Sequence[str], cmd: str) -> Iterator[Command]:
    """Decode with the graph of `make_gmm_graph`, and score."""
    for name in ("dev", "test"):
        inputs = [out / "graph", gmm / "tri", gmm / "mfcc" / name]
        yield ["steps/decode.py", "--cmd", cmd, "--acoustic-scale", 0.08, *inputs, out / "decode" / name]
    decoded = [folder / name for name in ("dev", "test") for folder in (data, out / "decode")]
    flags: Command = ["--cmd", cmd, "--min-lmwt", 5, "--max-lmwt", 25, "--train", data / "train"]
    yield ["steps/score.py", *flags, *scoring, *decoded, out / "score"]


@dataclass(frozen=True)
class ChainFolders:
    data_dir: Path
    lang_dir: Path
    gmm_dir: Path
    chain_dir: Path
    graph_lang: Path | None
    lm: Path
    graph_dir: Path
    tree_of: Path | None


def prepare_lfmmi(
    folders: ChainFolders, leaves: int, tree_set: str, train_set: str, cmd: str, nj: int
) -> Iterator[Command]:
    data, lang, gmm, tree = folders.data_dir, folders.lang_dir, folders.gmm_dir, folders.chain_dir / "tree"
    aligned = [data / tree_set, gmm / "mfcc" / tree_set, lang, gmm / "tri"]
    source = ["--tree-of", folders.tree_of] if folders.tree_of else ["--leaves", leaves]
    yield ["steps/make_chain.py", "--cmd", cmd, *source, *aligned, tree]
    yield ["steps/make_graph.py", "--cmd", cmd, folders.graph_lang or lang, folders.lm, tree, folders.graph_dir]
    for name in (train_set, "dev"):
        inputs = ["--alignments", gmm / "ali" / name, data / name, lang, tree]
        yield ["steps/make_numerators.py", "--cmd", cmd, "--nj", nj, *inputs, folders.chain_dir / "numerators" / name]


def prepare_student(
    data: Path,
    fbank: Path,
    train_set: str,
    eval_sets: list[str],
    cuts: Path | None,
    musan: Path | None,
    cmd: str,
    nj: int,
) -> Iterator[Command]:
    if cuts:
        noise = ["--musan-dir", musan] if musan else []
        yield ["utils/make_cuts.py", *noise, data / train_set, data / "dev", data / "test", cuts]
    for name in eval_sets if cuts else [train_set, *eval_sets]:
        yield ["steps/dump_features.py", "--cmd", cmd, "--nj", nj, "--encoder", "fbank", data / name, fbank / name]


def rescore_sets(
    graph: Path, lm: Path, decoded: Path, out: Path, sets: list[str], flags: list[object]
) -> Iterator[Command]:
    """The first set compiles an ARPA LM, which is slow, for the others."""
    compiled = lm if is_neural_lm(lm) else out / sets[0] / "G.carpa"
    for name in sets:
        yield ["steps/rescore.py", *flags, graph, lm if name == sets[0] else compiled, decoded / name, out / name]
