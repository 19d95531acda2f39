"""The lang dir, with the same files as Kaldi's prepare_lang.sh writes by default."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.programs import check_path, quote, require_kaldi
from espresso_ext.lm.arpa import UNKNOWN
from espresso_ext.lm.letters import SPELLING
from espresso_ext.lm.lexicon import Lexicon, phones_of, read_lexicon
from espresso_ext.runtime.errors import reading
from espresso_ext.runtime.files import Fingerprint, digest, digest_files, read_lines, require, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result

SILENCE, NOISE = "SIL", "SPN"
UNUSED_WORDS = "unused_words.txt"
"""In a graph dir and beside its lattices: the words of words.txt that the LM lacks, and so the graph too."""
UNITS = "units.txt"
"""The phone or letter of each of a model's outputs, one a line. Of the lang dirs, only a CTC model's has this file."""
LEXICON = "lexicon.txt"
"""In a graph dir and a recognizer: the lang dir's pronunciations, without their word-position marks."""
_POSITIONS = {"_B": "begin", "_E": "end", "_I": "internal", "_S": "singleton"}
SILENCE_COST = -math.log(0.5)

Entry = tuple[str, tuple[str, ...]]
LexiconFst = Callable[[list[Entry], str], Iterable[str]]
"""The text form of L, given its entries and the symbol that follows an optional silence."""


@dataclass(frozen=True)
class Lang:
    path: Path

    def __post_init__(self) -> None:
        check_path(self.path)
        require(self.path / "L_disambig.fst", "the lang dir", 2)

    @cached_property
    def id(self) -> str:
        hashed = (self.path / name for name in ("L_disambig.fst", "words.txt", "phones.txt", "topo"))
        others = [self.path / "L.fst", self.path / "oov.int", *self.path.glob("phones/*")]
        return Fingerprint(digest_files(*hashed, *self.path.glob(SPELLING)), others)

    def words(self) -> dict[str, str]:
        return read_words(self.path)

    def lexicon(self) -> Lexicon:
        """The pronunciations that the lang dir was made from."""
        lexicon: Lexicon = {}
        for _, line in read_lines(self.path / "phones/align_lexicon.txt"):
            word, _, *phones = line.split()
            if word not in ("<eps>", UNKNOWN):
                lexicon.setdefault(word, []).append(tuple(map(unmarked, phones)))
        return lexicon

    def read(self, name: str) -> str:
        return (self.path / name).read_text(encoding="utf-8").strip()

    def compile_graphs(self, tree: str, model: str) -> str:
        """The command that turns this job's transcripts into graphs."""
        folder = quote(self.path)
        return (
            f"compile-train-graphs --read-disambig-syms={folder}/phones/disambig.int {tree} {model} {folder}/L.fst "
            "ark:.text.$JOB ark:.graphs.$JOB"
        )


def read_words(folder: Path) -> dict[str, str]:
    """Each word's number, from the folder's words.txt."""
    return read_table(folder / "words.txt", "word number")


def read_pronunciations(folder: Path) -> Lexicon:
    """The lexicon of a graph dir or a recognizer. We wrote it, so it needs none of `read_lexicon`'s slow checks."""
    lexicon: Lexicon = {}
    with reading(folder / LEXICON):
        for line in (folder / LEXICON).read_text(encoding="utf-8").splitlines():
            word, _, phones = line.partition(" ")
            lexicon.setdefault(word, []).append(tuple(phones.split()))
    return lexicon


def unmarked(phone: str) -> str:
    """The phone without its word-position mark, such as _B."""
    return phone[:-2] if phone[-2:] in _POSITIONS else phone


def prepare_lang(lexicon_file: Path, out_dir: Path, jobs: Jobs, words_of: Sequence[DataDir] = ()) -> Result:
    """With `words_of`, the other words are left out. One entry that is never said then keeps all their phones."""
    check_path(out_dir)
    lexicon: Lexicon = {UNKNOWN: [(NOISE,)], **read_lexicon(lexicon_file)}
    if words_of:
        said = {UNKNOWN, *(word for data in words_of for words in data.text().values() for word in words)}
        every_phone: Lexicon = {"<phones>": [tuple(sorted(phones_of(lexicon)))]}
        lexicon = {word: each for word, each in lexicon.items() if word in said} | every_phone

    def build(out: Output) -> Result:
        num_phones = write_hybrid_lang(out, lexicon, jobs)
        return {"summary": f"{len(lexicon)} words, {num_phones} phones"}

    read = [lexicon_file, *(file for data in words_of for file in data.files("text"))]
    return Output(out_dir, "prepare_lang", {}, {"lexicon": digest(lexicon, read)}).make(build)


def write_hybrid_lang(out: Output, lexicon: Lexicon, jobs: Jobs) -> int:
    return write_lang(out, lexicon, jobs, (SILENCE, NOISE), _lexicon_fst)


def write_lang(out: Output, lexicon: Lexicon, jobs: Jobs, pauses: tuple[str, ...], lexicon_fst: LexiconFst) -> int:
    """`pauses` are the phones that can stand between words. Returns the number of other phones."""
    require_kaldi()
    num_phones = _write_sources(out.work, {UNKNOWN: [(NOISE,)], **lexicon}, pauses, lexicon_fst)
    compile_fst = "fstcompile --isymbols=phones.txt --osymbols=words.txt"
    script = f"""
{compile_fst} .L.txt | fstarcsort --sort_type=olabel >L.fst
{compile_fst} .L_disambig.txt | fstaddselfloops phones/wdisambig_phones.int phones/wdisambig_words.int |
  fstarcsort --sort_type=olabel >L_disambig.fst"""
    jobs.shell(out, "lexicon", script)
    return num_phones


def _write_sources(folder: Path, lexicon: Lexicon, pauses: tuple[str, ...], lexicon_fst: LexiconFst) -> int:
    """Write every text file of the lang dir, and the two lexicon FSTs as text. Returns the number of phones."""
    speech = sorted({phone for each in lexicon.values() for phones in each for phone in phones} - set(pauses))
    silence_sets = [[phone + suffix for suffix in ("", *_POSITIONS)] for phone in pauses]
    sets = silence_sets + [[phone + suffix for suffix in _POSITIONS] for phone in speech]
    silence = [phone for each in silence_sets for phone in each]
    nonsilence = [phone for each in sets[len(silence_sets) :] for phone in each]

    entries = [(word, mark_positions(phones)) for word in sorted(lexicon) for phones in lexicon[word]]
    distinct, last_symbol = _disambiguate(entries)
    disambig = [f"#{number}" for number in range(last_symbol + 2)]  # The last one follows optional silence.
    phone_ids = {phone: number for number, phone in enumerate(["<eps>", *silence, *nonsilence, *disambig])}
    word_ids = {word: number for number, word in enumerate(["<eps>", *sorted(lexicon), "#0", "<s>", "</s>"])}

    def numbers(phones: Iterable[str]) -> list[str]:
        return [str(phone_ids[phone]) for phone in phones]

    def write(name: str, rows: Iterable[list[str]], before: str = "") -> None:
        rows = list(rows)
        write_lines(folder / f"phones/{name}.txt", (before + " ".join(row) for row in rows))
        write_lines(folder / f"phones/{name}.int", (before + " ".join(numbers(row)) for row in rows))

    lists = {"silence": silence, "nonsilence": nonsilence, "context_indep": silence}
    for name, phones in (lists | {"optional_silence": [SILENCE], "disambig": disambig}).items():
        write(name, ([phone] for phone in phones))
        write_lines(folder / f"phones/{name}.csl", [":".join(numbers(phones))])
    write("sets", sets)
    write("roots", sets, before="shared split ")
    by_position = [[phone + suffix for phone in speech] for suffix in _POSITIONS]
    write("extra_questions", [*by_position, *map(list, zip(*silence_sets, strict=True))])

    boundary = {phone: _POSITIONS.get(phone[-2:], "nonword") for phone in silence + nonsilence}
    aligned = [("<eps>", (SILENCE,)), *entries]
    files: dict[str, Iterable[object]] = {
        "phones.txt": (f"{phone} {number}" for phone, number in phone_ids.items()),
        "words.txt": (f"{word} {number}" for word, number in word_ids.items()),
        "oov.txt": [UNKNOWN],
        "oov.int": [word_ids[UNKNOWN]],
        "topo": _topology(numbers(nonsilence), numbers(silence)),
        "phones/word_boundary.txt": (f"{phone} {kind}" for phone, kind in boundary.items()),
        "phones/word_boundary.int": (f"{phone_ids[phone]} {kind}" for phone, kind in boundary.items()),
        "phones/align_lexicon.txt": (" ".join([word, word, *phones]) for word, phones in aligned),
        "phones/align_lexicon.int": (" ".join([str(word_ids[word])] * 2 + numbers(phones)) for word, phones in aligned),
        "phones/wdisambig.txt": ["#0"],
        "phones/wdisambig_phones.int": [phone_ids["#0"]],
        "phones/wdisambig_words.int": [word_ids["#0"]],
        ".L.txt": lexicon_fst(entries, "<eps>"),
        ".L_disambig.txt": lexicon_fst(distinct, disambig[-1]),
    }
    for name, lines in files.items():
        write_lines(folder / name, lines)
    return len(speech)


def mark_positions(phones: tuple[str, ...]) -> tuple[str, ...]:
    if len(phones) == 1:
        return (f"{phones[0]}_S",)
    return (f"{phones[0]}_B", *(f"{phone}_I" for phone in phones[1:-1]), f"{phones[-1]}_E")


def _disambiguate(entries: list[Entry]) -> tuple[list[Entry], int]:
    """Append #1, #2 and so on to homophones, and return the highest such number too.

    Prefixes need no symbol: with word-position marks, no pronunciation is a prefix of another.
    """
    counts = Counter(phones for _, phones in entries)
    seen: Counter[tuple[str, ...]] = Counter()
    distinct = []
    for word, phones in entries:
        seen[phones] += 1
        distinct.append((word, (*phones, f"#{seen[phones]}") if counts[phones] > 1 else phones))
    return distinct, max(counts.values())


def _lexicon_fst(entries: list[Entry], after_silence: str) -> Iterator[str]:
    """The text form of L, which maps phones to words, with optional silence at the start and after each word."""
    start, between, pause, paused = range(4)
    yield f"{start} {between} <eps> <eps> {SILENCE_COST}"
    yield f"{start} {pause} <eps> <eps> {SILENCE_COST}"
    if after_silence == "<eps>":
        yield f"{pause} {between} {SILENCE} <eps>"
    else:
        yield f"{pause} {paused} {SILENCE} <eps>"
        yield f"{paused} {between} {after_silence} <eps>"
    newest = paused
    for word, phones in entries:
        state, label = between, word
        for phone in phones[:-1]:
            newest += 1
            yield f"{state} {newest} {phone} {label}"
            state, label = newest, "<eps>"
        yield f"{state} {between} {phones[-1]} {label} {SILENCE_COST}"
        yield f"{state} {pause} {phones[-1]} {label} {SILENCE_COST}"
    yield str(between)


def _topology(speech: list[str], silence: list[str]) -> Iterator[str]:
    """Kaldi's usual HMMs: three left-to-right states for speech, and five states for silence."""
    in_a_row = [{state: 0.75, state + 1: 0.25} for state in range(5)]
    free = [dict.fromkeys(range(first, first + 4), 0.25) for first in (0, 1, 1, 1)]
    yield "<Topology>"
    for phones, states in ((speech, in_a_row[:3]), (silence, [*free, in_a_row[4]])):
        yield from ("<TopologyEntry>", "<ForPhones>", " ".join(phones), "</ForPhones>")
        for state, arcs in enumerate(states):
            transitions = " ".join(f"<Transition> {target} {weight}" for target, weight in arcs.items())
            yield f"<State> {state} <PdfClass> {state} {transitions} </State>"
        yield from (f"<State> {len(states)} </State>", "</TopologyEntry>")
    yield "</Topology>"
