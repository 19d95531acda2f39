import pytest
from support import shell

from espresso_ext.kaldi.lang import prepare_lang
from espresso_ext.runtime.jobs import Jobs


@pytest.fixture(scope="module")
def lang(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lang")
    (folder / "lexicon.txt").write_text("TO T UW\nTWO T UW\nTOOT T UW T\nA AH\nA EY\n")
    prepare_lang(folder / "lexicon.txt", folder / "lang", Jobs())
    return folder / "lang"


def words_of(lang, fst, phones):
    arcs = [f"{i} {i + 1} {phone}" for i, phone in enumerate(phones.split())]
    script = f"""fstcompile --acceptor --isymbols=phones.txt | fstcompose - {fst} | fstinvert | fstproject |
        fstrmepsilon | fstprint --acceptor --isymbols=words.txt"""
    rows = map(str.split, shell(script, cwd=lang, input="\n".join([*arcs, f"{len(arcs)}\n"])).splitlines())
    return sorted({row[2] for row in rows if len(row) > 2})


def test_the_lexicon_maps_phones_to_words_with_optional_silence(lang):
    assert words_of(lang, "L.fst", "T_B UW_E") == ["TO", "TWO"]
    assert words_of(lang, "L.fst", "SIL EY_S SIL T_B UW_I T_E") == ["A", "TOOT"]
    assert words_of(lang, "L.fst", "T_B SIL UW_E") == []


def test_disambiguation_symbols_tell_homophones_apart(lang):
    assert words_of(lang, "L_disambig.fst", "T_B UW_E #2 SIL #3") == ["TWO"]
    assert (lang / "words.txt").read_text().split()[::2] == [
        "<eps>",
        "<unk>",
        "A",
        "TO",
        "TOOT",
        "TWO",
        "#0",
        "<s>",
        "</s>",
    ]
