"""Numbers in transcripts, which are written out only if they have one reading."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from espresso_ext.data.numbers import readings
from espresso_ext.data.spoken import speak_numbers
from espresso_ext.data.text import Normalizer, normalize


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("en", "(21) cats, 200 dogs, the 3rd, 5%.", "twenty one cats two hundred dogs the third five percent"),
        ("de", "21 Äpfel, 20 % von 5000", "einundzwanzig äpfel zwanzig prozent von fünftausend"),
        ("fr", "la 2ème, et j'en ai 12.", "la deuxième et j'en ai douze"),
        ("es", "¿15 casas?", "quince casas"),
        ("ru", "5-го, из 5-ти", "пятого из пяти"),
    ],
)
def test_a_number_with_one_reading_is_written_out(language, written, spoken):
    assert Normalizer(language=language)(written) == spoken.split()
    assert Normalizer(False, language=language)(written) == written.split()


@pytest.mark.parametrize(
    ("language", "texts"),
    [
        ("en", "0;007;105;1200;1905;4711;3.5;10:30;1/2;-5;10-20;$5;$ 5;5 €;5 000;May 5;5 May;mp3;5m;2th;90s"),
        ("de", "1 Tasse;am 5. Tag;1900;5m;90er;3,5"),
        ("fr", "1;21;70;80"),
        ("es", "200;21"),
        ("pt", "2;16"),
        ("ru", "5;с 5 людьми;5-й;2-х;5%"),
        ("cs", "5;s 5 lidmi"),
        ("yo", "5"),
    ],
)
def test_a_number_with_several_readings_stays(language, texts):
    assert [speak_numbers(text, language) for text in texts.split(";")] == texts.split(";")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["en", "de", "fr", "es"]), st.integers(0, 999), st.sampled_from(["", "000"]))
def test_what_is_written_out_is_a_reading_of_the_number(language, number, zeros):
    [forms] = readings(text := f"{number}{zeros}", language)
    assert normalize(speak_numbers(text, language)) in map(normalize, forms)
