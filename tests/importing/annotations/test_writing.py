"""What we write, as Praat and the other formats' libraries read it."""

import shutil
import subprocess

import pympi
import pytest

from espresso_ext.data.audio import Audio
from espresso_ext.importing.annotations.naming import annotation_stems
from espresso_ext.importing.annotations.tiers import SUFFIXES, Interval, Tier
from espresso_ext.importing.annotations.writing import write_tiers

TIERS = [
    Tier('Zoë "Z"', [Interval(0.00001, 0.5, 'say "ʃ" & <unk>'), Interval(0.5, 1.25, "item [2]: 你好")]),
    Tier("phones", [Interval(2, 3.004, "{\\an8} a\\nb --> c")]),
    Tier("empty", []),
]
LIST_INTERVALS = """
Read from file: "a.TextGrid"
tiers = Get number of tiers
for tier to tiers
    name$ = Get tier name: tier
    intervals = Get number of intervals: tier
    for interval to intervals
        start = Get start time of interval: tier, interval
        end = Get end time of interval: tier, interval
        label$ = Get label of interval: tier, interval
        appendInfoLine: name$, "|", start, "|", end, "|", backslashTrigraphsToUnicode$(label$)
    endfor
endfor
"""


@pytest.mark.skipif(not shutil.which("praat_nogui"), reason="needs Praat (Debian: praat)")
def test_praat_opens_our_textgrid(tmp_path):
    write_tiers(tmp_path / "a.TextGrid", TIERS, 3.0)
    (tmp_path / "list.praat").write_text(LIST_INTERVALS)
    praat = ["praat_nogui", "--no-pref-files", "--utf8", "--run", tmp_path / "list.praat"]
    assert subprocess.check_output(praat, encoding="utf-8").splitlines() == [
        'Zoë "Z"|0|0.5|say "ʃ" & <unk>',
        'Zoë "Z"|0.5|1.25|item [2]: 你好',
        'Zoë "Z"|1.25|3|',
        "phones|0|2|",
        "phones|2|3|{\\an8} a\\nb --> c",
        "empty|0|3|",
    ]


def test_an_elan_file_holds_the_tiers_and_links_to_its_audio(tmp_path):
    write_tiers(tmp_path / "a.eaf", TIERS, 3.0, tmp_path / "my audio" / "a.wav")
    document = pympi.Eaf(tmp_path / "a.eaf")
    assert list(document.get_tier_names()) == [tier.name for tier in TIERS]
    assert document.get_annotation_data_for_tier("phones") == [(2000, 3000, TIERS[1].intervals[0].text)]
    assert document.media_descriptors[0]["MEDIA_URL"] == f"file://{tmp_path}/my audio/a.wav"
    assert "RELATIVE_MEDIA_URL" not in document.media_descriptors[0]


def test_a_file_has_its_recordings_name_unless_that_is_shared_or_hidden():
    sources = {
        "x": "a/Día 1.v2.mp3",
        "b/1": "b/take.wav",
        "C": "c/Take.wav",
        "y": "c.wav",
        "..": ".z.wav",
        "p": "cat a |",
    }
    stems = annotation_stems({key: Audio(key, source) for key, source in sources.items()})
    assert stems == {"x": "Día 1.v2", "b/1": "b_1", "C": "C-2", "y": "c", "..": "_", "p": "p"}


@pytest.mark.parametrize("suffix", SUFFIXES.values())
def test_writing_again_gives_the_same_file_and_no_other(tmp_path, suffix):
    file = tmp_path / f"a{suffix}"
    write_tiers(file, TIERS, 3.0)
    first = file.read_bytes()
    write_tiers(file, TIERS, 3.0)
    assert file.read_bytes() == first and list(tmp_path.iterdir()) == [file]


def test_overlapping_intervals_are_not_written(tmp_path):
    with pytest.raises(ValueError, match="'words' has intervals that overlap"):
        write_tiers(tmp_path / "a.eaf", [Tier("words", [Interval(0, 2, "a"), Interval(1, 3, "b")])], 3.0)
