"""Written numbers against their spoken forms."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from espresso_ext.data.numbers import language_of, readings
from espresso_ext.data.numerals import LANGUAGES, numerals_of
from espresso_ext.scoring.respelling import Respeller, language_of_numbers


def has_no_errors(language, written, spoken):
    return Respeller([spoken.split()], language)(written, spoken.split()) == spoken.split()


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("en", "May 9, 1912", "may ninth nineteen twelve"),
        ("en", "on 9 May 2005", "on the ninth of may two thousand and five"),
        ("en", "$2 million, £1.5bn or $1", "two million dollars one and a half billion pounds or a dollar"),
        ("en", "$0.99 or £3.05", "ninety nine cents or three pounds five pence"),
        ("en", "1,500 or 1,000,000", "fifteen hundred or a million"),
        ("en", "-0.25% of 3/4", "minus point two five per cent of three quarters"),
        ("en", "10:45 a.m., 7 AM, 9.05pm", "quarter to eleven am seven a m nine oh five p m"),
        ("en", "pages 10-20 of 1.2.3", "pages ten to twenty of one point two point three"),
        ("en", "KM3985 and MP3", "k m three nine eight five and mp3"),
        ("en", "5 100 gram bars", "five one hundred gram bars"),
        ("de", "3.400", "dreitausendvierhundert"),
        ("de", "1.234,5 %", "tausend zweihundert vierunddreißig komma fünf prozent"),
        ("de", "am 9. Mai 1912 um 10.30 Uhr", "am neunten mai neunzehnhundertzwölf um zehn uhr dreißig"),
        ("de", "5,50 € für 1 Tasse", "fünf euro fünfzig für eine tasse"),
        ("German", "2 Mio. € in den 90er Jahren", "zwei millionen euro in den neunziger jahren"),
        ("fr", "12 000 ou 12\u202f000", "douze mille ou douze mille"),
        ("fr", "le 1er mai à 10h30, la 2ème", "le premier mai à dix heures trente la deuxième"),
        ("fr-BE", "70", "septante"),
        ("es", "21 casas, el 3º, 2,5 %", "veintiuna casas el tercero dos coma cinco por ciento"),
        ("ru", "9 мая 1945 года, 5 ₽", "девятого мая тысяча девятьсот сорок пятого года пять рублей"),
        ("ru", "3,5% в 5-м", "три целых пять десятых процента в пятом"),
        ("ru", "в 19 веке, в 8.30, из 3 или 4-го", "в девятнадцатом веке в восемь тридцать из трёх или четвёртого"),
        ("ru", "1,5 часа с 20%", "полтора часа с двадцатью процентами"),
        ("cs", "s 2 lidmi z 25, po 325 dnech", "s dvěma lidmi z pětadvaceti po třech stech dvaceti pěti dnech"),
        (
            "cs",
            "9. května 1945, v 21. a 30. roce",
            "devátého května devatenáct set čtyřicet pět v jednadvacátém a třicátém roce",
        ),
        ("cs", "43. a 7., o 8 %", "čtyřicátá třetí a sedmou o osmi procentech"),
        ("tr", "%25, 1912'de", "yüzde yirmi beş bin dokuz yüz on ikide"),
        ("zh", "2005年50%", "二 零 零 五 年 百 分 之 五 十"),
        ("nb", "3,5", "tre komma fem"),
        ("pt-br", "16", "dezesseis"),
        ("hi", "१२", "बारह"),
    ],
)
def test_a_number_scores_no_errors_against_its_spoken_form(language, written, spoken):
    assert has_no_errors(language, written, spoken)


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("en", "3.05", "three point five"),
        ("en", "1.5", "one five"),
        ("en", "105", "one five"),
        ("en", "100", "one zero"),
        ("en", "-5", "five"),
        ("en", "$5.5", "five dollars and five cents"),
        ("en", "$2 million", "two dollars"),
        ("en", "9 cats", "ninth cats"),
        ("en", "3.400", "three thousand four hundred"),
        ("en", "1 20", "12 0"),
        ("de", "3.400", "drei komma vier"),
        ("de", "3,400", "dreitausendvierhundert"),
        ("fr", "12 000", "douze zéro"),
        ("it", "3,5", "tre"),
        ("cs", "25", "dvaapadesát"),
        ("ru", "3", "четырёх"),
        ("zh", "2005", "二 五"),
    ],
)
def test_a_wrong_number_is_an_error(language, written, spoken):
    assert not has_no_errors(language, written, spoken)


def test_a_reference_may_have_the_digits():
    assert has_no_errors("en", "May ninth, nineteen twelve: two million dollars", "May 9, 1912 $2 million")
    assert not has_no_errors("en", "room thirteen", "room 12")


def spoken_forms(number, language):
    [forms] = readings(str(number), language)
    return set(forms)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["en", "de", "fr", "es", "ru", "cs"]), st.integers(1, 9999), st.sampled_from([1, 10, 100, 1000]))
def test_numbers_that_differ_share_no_reading(language, number, step):
    others = spoken_forms(number + step, language) | spoken_forms(number * 10, language)
    assert spoken_forms(number, language).isdisjoint(others)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"0159.,:-/ $€%hK٣", "000", "st", "million"])).map("".join), st.sampled_from(["en", "de"])
)
def test_the_written_forms_make_up_the_text(text, language):
    assert "".join(forms[-1] for forms in readings(text, language)) == text


@pytest.mark.full
@pytest.mark.parametrize("language", LANGUAGES)
def test_every_language_has_other_words_for_each_number(language):
    numbers = {count * 10**power + rest for count in (1, 2, 3, 11, 21) for power in (0, 2, 3, 5, 9) for rest in (0, 1)}
    forms = [form for number in numbers for form in numerals_of(language).spell(number)]
    assert len(forms) == len(set(forms))
    assert list(readings("0 1.5 2,5 $3.50 3,50 € -4 5% 10:30 1/2 3x 2.", language))


def test_the_language_is_told_from_the_words_for_numbers():
    assert language_of({"null", "eins", "zwei", "drei", "vier", "fünf", "sechs"}) == "de"
    assert language_of_numbers({"u": "3.400 Mann"}, {"u": ["dreitausendvierhundert", "mann"]}) == "de"
    assert language_of_numbers({"u": "3 men"}, {"u": ["four", "men"]}) == "en"
