"""What LF-MMI needs from Kaldi: the chain topology and tree, the denominator graph, and the numerator graphs."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.kaldi.align import Gmm, Transcribed, write_transcripts
from espresso_ext.kaldi.alignments import open_alignments, parse_pdfs
from espresso_ext.kaldi.fst import read_fst
from espresso_ext.kaldi.gmm import FEATURE_DIM, Tree
from espresso_ext.kaldi.lang import Lang
from espresso_ext.kaldi.mfcc import FRAME_SHIFT
from espresso_ext.kaldi.programs import check_path, each_job, model_info, quote, require_kaldi
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, digest_files, read_lines, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, files_of_step, finished, is_step, read_record
from espresso_ext.runtime.sharding import split
from espresso_ext.stores.arrays import ArrayStore, StoreWriter


def make_chain(
    corpus: Transcribed, gmm: Gmm, out_dir: Path, tree: Tree, lm_states: int, subsampling: int, jobs: Jobs
) -> Result:
    """Build a tree of left biphones from the GMM's subsampled alignments, and a phone LM's denominator graph."""
    gmm.check_lang(corpus.lang)
    gmm.check_features(corpus.mfcc)
    lang, old, features, count = quote(corpus.lang.path), quote(gmm.model), corpus.mfcc.pipe(), len(corpus.mfcc.parts)

    def build(out: Output) -> Result:
        require_kaldi()
        warnings = corpus.write_transcripts(out.work)
        phones = [
            phone for name in ("silence", "nonsilence") for phone in corpus.lang.read(f"phones/{name}.csl").split(":")
        ]
        write_lines(out.work / "topo", _topology(phones))
        shutil.copyfile(corpus.lang.path / "phones.txt", out.work / "phones.txt")
        jobs.shell(
            out, "init", f"gmm-init-mono --shared-phones={lang}/phones/sets.int topo {FEATURE_DIM} .mono.mdl .mono.tree"
        )
        silence = corpus.lang.read("phones/context_indep.csl")
        context = f"--context-width=2 --central-position=1 --ci-phones={silence}"
        script = f"""{corpus.lang.compile_graphs(quote(gmm.tree), old)}
{corpus.align(old)}
ali-to-phones {old} ark:.ali.$JOB ark:.phones.$JOB
convert-ali --frame-subsampling-factor={subsampling} {old} .mono.mdl .mono.tree ark:.ali.$JOB ark:.coarse.$JOB
{features} | subsample-feats --n={subsampling} ark:- ark:- |
  acc-tree-stats {context} .mono.mdl ark:- ark:.coarse.$JOB .tree_stats.$JOB"""
        jobs.shell(out, "tree_stats", script, count)
        script = f"""{tree.commands(corpus.lang, "topo", count, biphones=True)}
cat {each_job(".phones", count)} |
  chain-est-phone-lm --num-extra-lm-states={lm_states} --no-prune-ngram-order=2 ark:- phone_lm.fst
chain-make-den-fst tree final.mdl phone_lm.fst den.fst normalization.fst
copy-transition-model {old} source.mdl"""
        jobs.shell(out, "denominator", script)
        graph, pdfs = read_fst(str(out.work / "den.fst")), model_info(out.work / "final.mdl")["pdfs"]
        summary = f"{pdfs} pdfs; a denominator of {len(graph.final_costs)} states and {len(graph.labels)} arcs"
        return {"summary": summary, "warnings": warnings, "source_tree": gmm.tree_id}

    settings = {"leaves": tree.leaves, "lm_states": lm_states, "subsampling": subsampling}
    inputs = corpus.identities() | {"gmm": gmm.id} | tree.checked_inputs(corpus.lang)
    return Output(out_dir, "make_chain", settings, inputs).make(build)


def make_numerators(
    data: DataDir, lang: Lang, chain: Gmm, alignments: Path | None, out_dir: Path, jobs: Jobs
) -> Result:
    """Make a graph of each transcript's pronunciations, with self-loops and the phone LM's weights.

    With `alignments`, the folder is also a store of their pdfs in the chain tree. Training stays close to those.
    """
    chain.check_lang(lang)
    check_path(chain.path)
    if missing := [name for name in ("den.fst", "normalization.fst") if not (chain.path / name).exists()]:
        raise EspressoError(
            f"{chain.path} has no {missing[0]}.", "Give the output of make_chain.py, or Kaldi's chain dir."
        )
    text, aligned = data.text(), open_alignments(alignments) if alignments else None
    source_tree = read_record(chain.path)["result"].get("source_tree") if is_step(chain.path) else None
    if aligned is not None and (source_tree is None or source_tree != aligned.source["tree"]):
        raise EspressoError(f"{chain.path} was not made from the GMM of {alignments}.", "Give that GMM's alignments.")
    parts = split({key: len(words) + 1 for key, words in text.items()}, jobs.nj)

    def build(out: Output) -> Result:
        require_kaldi()
        for stale in out.work.glob("fst.*"):
            stale.unlink()
        warnings = write_transcripts(data, lang, parts, out.work)
        shutil.copyfile(chain.path / "den.fst", out.work / "den.fst")
        script = f"""{lang.compile_graphs(quote(chain.tree), quote(chain.model))}
chain-make-num-fst-e2e {quote(chain.model)} {quote(chain.path)}/normalization.fst ark:.graphs.$JOB \\
  ark,scp:fst.$JOB.ark,.fst.$JOB.scp"""
        jobs.shell(out, "numerators", script, len(parts))
        listed = (read_table(out.work / f".fst.{job}.scp", "utterance place") for job in range(1, len(parts) + 1))
        places = {key: place for each in listed for key, place in each.items()}
        places = {key: place for key, place in places.items() if read_fst(f"{out.work}/{place}").start >= 0}
        write_table(out.work / "index", places)
        write_lines(out.work / "utterances", text)
        if lost := [key for key in text if key not in places]:
            warnings.append(
                f"{len(lost)} have phones in an order that the phone LM never saw, and no graph: {some(lost)}."
            )
        if aligned is not None:
            _convert_alignments(aligned.path, chain, out, jobs)
        identity = digest_files(
            *out.work.glob("store.json"),
            out.work / "den.fst",
            *(out.work / f"fst.{job}.ark" for job in range(1, len(parts) + 1)),
        )
        facts = {"id": identity, "tree": chain.tree_id, "num_pdfs": model_info(chain.model)["pdfs"]}
        return {"summary": f"graphs for {len(places)} of {len(text)} utterances", "warnings": warnings} | facts

    denominator = Fingerprint(digest_files(chain.path / "den.fst"), [chain.path / "normalization.fst"])
    inputs = {"text": data.text_id(), "lang": lang.id, "chain": chain.id, "den": denominator}
    if aligned is not None:
        inputs["alignments"] = aligned.id
    return Output(out_dir, "make_numerators", {}, inputs).make(build)


def _convert_alignments(alignments: Path, chain: Gmm, out: Output, jobs: Jobs) -> None:
    factor, model = read_record(chain.path)["settings"]["subsampling"], quote(chain.model)
    folder = quote(chain.path)
    script = f"""gunzip -c {quote(alignments)}/ali.*.gz |
  convert-ali --frame-subsampling-factor={factor} {folder}/source.mdl {model} {folder}/tree ark:- ark:- |
  ali-to-pdf {model} ark:- ark,t:.pdfs"""
    jobs.shell(out, "convert", script)
    writer = StoreWriter(out.work, "int32", 1)
    with (out.work / ".pdfs").open(encoding="utf-8") as lines:
        writer.write(0, parse_pdfs(lines))
    writer.finish(1, {"frame_shift": factor * FRAME_SHIFT})


class Numerators:
    """The output of `make_numerators`. It keeps the denominator that its graphs were weighted with."""

    def __init__(self, path: Path) -> None:
        self.denominator = finished(path, "den.fst", "LF-MMI's numerator graphs (make_numerators.py)", 6)
        index = read_table(finished(path, "index", "the numerator graphs", 6), "utterance place")
        self.places = {key: f"{path.absolute()}/{place}" for key, place in index.items()}
        self.utterances = [line for _, line in read_lines(path / "utterances")]
        self.alignments = ArrayStore(path) if (path / "store.json").exists() else None
        result = read_record(path)["result"]
        self.id = Fingerprint(result["id"], files_of_step(path))
        self.tree, self.num_pdfs = result["tree"], result["num_pdfs"]


def _topology(phones: list[str]) -> Iterator[str]:
    """The chain topology: a phone has one pdf for its first frame, and another for any later frames."""
    yield from ("<Topology>", "<TopologyEntry>", "<ForPhones>", " ".join(phones), "</ForPhones>")
    yield "<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>"
    yield from ("<State> 1 </State>", "</TopologyEntry>", "</Topology>")
