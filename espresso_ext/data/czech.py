"""The cases and ordinals of Czech numbers, which neither CLDR nor num2words has."""

from itertools import product

_CASES = """
    jeden jednoho|jedné|jednu jednomu|jedné jednom|jedné jedním|jednou
    dva dvou dvěma dvou dvěma
    dvě dvou dvěma dvou dvěma
    tři tří|třech třem třech třemi
    čtyři čtyř|čtyřech čtyřem čtyřech čtyřmi
    devět devíti devíti devíti devíti
    deset deseti|desíti deseti|desíti deseti|desíti deseti|desíti
    sto sta|sto stu|sto stu|sto stem|sto
    stě set stům stech sty
    sta set stům stech sty
    set set stům stech sty
    tisíc tisíce|tisíc tisíci|tisícům tisíci|tisících tisícem|tisíci
    tisíce tisíc tisícům tisících tisíci
"""
"""Each word's genitive, dative, locative and instrumental. The other words from 5 to 90 add an i."""
_DECLINED = {word: [case.split("|") for case in cases] for word, *cases in map(str.split, _CASES.strip().splitlines())}
_ORDINALS = {1: "první", 2: "druhý", 3: "třetí", 4: "čtvrtý", 5: "pátý", 9: "devátý", 10: "desátý", 100: "stý"}
_ENDINGS = [("ý", "í"), ("á", "í"), ("é", "í"), ("ou", "í"), ("í", "í")]
_ENDINGS += [(f"é{end}", f"í{end}") for end in ("ho", "mu", "m")] + [
    (f"ý{end}", f"í{end}") for end in ("m", "ch", "mi")
]
"""The endings of a hard adjective, each with that of a soft one."""


def more_cardinals(nominative: str) -> list[str]:
    """The other cases of a number, and the forms that put the units first: pětadvacet for dvacet pět."""
    words, forms = nominative.split(), []
    for each in [words, *_units_first(words)]:
        cases = [_DECLINED.get(word, [[f"{word}i" if word.endswith(("t", "sm", "dm")) else word]] * 4) for word in each]
        forms += [each, *(form for case in zip(*cases, strict=True) for form in product(*case))]
    return list(map(" ".join, forms))


def ordinals(number: int, nominative: str) -> list[str]:
    """Every gender and case of an ordinal from 1 to 100."""
    words = nominative.split()
    values = [number - number % 10, number % 10] if len(words) == 2 else [number]
    forms = [[_ORDINALS.get(value) or _ordinal(word) for value, word in zip(values, words, strict=True)]]
    forms += [[_ordinal(word)] for [word] in _units_first(words)]
    return [
        " ".join(word[:-1] + (soft if word.endswith("í") else hard) for word in form)
        for form in forms
        for hard, soft in _ENDINGS
    ]


def _ordinal(cardinal: str) -> str:
    return f"{cardinal.replace('cet', 'cát')}ý"


def _units_first(words: list[str]) -> list[list[str]]:
    if len(words) < 2 or not words[-2].endswith(("cet", "sát")) or words[-1].startswith(("tis", "mil", "bil")):
        return []
    return [[*words[:-2], f"{'jedn' if words[-1].startswith('jed') else words[-1].replace('dvě', 'dva')}a{words[-2]}"]]
