#!/usr/bin/env python3
"""Print what is said in audio of any length, with a recipe's finished experiment.

text      `name words...`, a line for each file
ctm       `name 1 start duration word confidence`, a line for each word
json      a line for each file, with an object of id, source, text, and words with their times and confidences
srt, vtt  subtitles
textgrid  a Praat TextGrid, with the tiers `utterances` and `words`

The last three describe one recording. For several, give --out-dir, which gets a file for each.
Times count from the start of the recording. For a data dir with segments, a CTM line names that recording.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir, find_audio
from espresso_ext.importing.annotations.naming import annotation_stems
from espresso_ext.importing.annotations.tiers import SUFFIXES
from espresso_ext.recognition.captions import write_captions
from espresso_ext.recognition.new_words import DEFAULT_BOOST, MOST_BOOST
from espresso_ext.recognition.recognizer import Recognizer, Transcript
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.ownership import publishing
from espresso_ext.runtime.values import number

LINE_FORMATS, FILE_FORMATS = ["text", "ctm", "json"], ["srt", "vtt", "textgrid"]


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--format", choices=LINE_FORMATS + FILE_FORMATS, default="text", help="what to print")
    parser.add_argument("--out-dir", type=Path, help="write <recording>.srt, .vtt or .TextGrid here, and print nothing")
    parser.add_argument(
        "--detect-speech",
        type=cli.boolean,
        default=True,
        metavar="true|false",
        help="give words only where voice activity detection finds speech; false may suit singing or whispering",
    )
    parser.add_argument(
        "--words", type=Path, help="words or phrases to add and favour: one a line, then any tab and phones"
    )
    parser.add_argument(
        "--boost",
        type=number(-MOST_BOOST, MOST_BOOST),
        default=DEFAULT_BOOST,
        help="each of those is e to this power times as likely as an average word",
    )
    parser.add_argument("--lm", type=Path, help="an ARPA language model in place of the recognizer's; this needs Kaldi")
    parser.add_argument("--encoder", help="the encoder's new place, if it has moved")
    parser.add_device()
    parser.add_argument("experiment_dir", help="a recognizer's folder, any folder above it, or its hub name")
    parser.add_argument("audio", type=Path, nargs="+", help="audio files, or a Kaldi data dir")
    args = parser.parse_args(argv)
    if args.out_dir and args.format in LINE_FORMATS:
        parser.error(f"--out-dir needs --format srt, vtt or textgrid. Redirect {args.format} to a file with >")
    if Path(args.experiment_dir).is_file():
        parser.error(f"{args.experiment_dir} is a file. Give the recognizer first, and then the audio")
    data = DataDir(args.audio[0]) if len(args.audio) == 1 and (args.audio[0] / "wav.scp").exists() else None
    audio, recordings = (data.audio, data.recording_of) if data else (find_audio(args.audio), {})
    files = files_to_write(audio, recordings, args.format, args.out_dir) if args.format in FILE_FORMATS else {}
    recognizer = Recognizer.load(
        args.experiment_dir, args.device, encoder=args.encoder, detect_speech=args.detect_speech
    )
    if args.lm:
        recognizer = recognizer.with_lm(args.lm)
    if args.words:
        recognizer = recognizer.with_words(args.words, args.boost)
    transcripts = recognizer.recognize(audio)
    if args.format in LINE_FORMATS:
        for key, transcript in transcripts.items():
            print_lines(args.format, audio[key], key, recordings.get(key, key), transcript)
    else:
        write_files(files, audio, transcripts, args.out_dir)


def write_files(
    files: Mapping[str, list[str]], audio: Mapping[str, Audio], said: Mapping[str, Transcript], out_dir: Path | None
) -> None:
    """Write all the files or none. Without a folder, the one file is printed."""
    with publishing(out_dir) if out_dir else tempfile.TemporaryDirectory() as scratch:
        for name, keys in files.items():
            file, (samples, rate, _) = Path(scratch, name), audio[keys[0]].header()
            write_captions(file, [said[key].words for key in keys], samples / rate)
            if not out_dir:
                print(file.read_text(encoding="utf-8"), end="")


def files_to_write(
    audio: Mapping[str, Audio], recordings: Mapping[str, str], form: str, out_dir: Path | None
) -> dict[str, list[str]]:
    """Each recording's file name and utterances. A file that exists may be someone's own annotation, and is refused."""
    utterances = defaultdict(list)
    for key in audio:
        utterances[recordings.get(key, key)].append(key)
    stems = annotation_stems({recording: audio[keys[0]] for recording, keys in utterances.items()})
    files = {stems[recording] + SUFFIXES[form]: keys for recording, keys in utterances.items()}
    if out_dir:
        if taken := [name for name in files if (out_dir / name).exists()]:
            raise EspressoError(f"{out_dir} already has {some(taken)}.", "Remove them, or give another --out-dir.")
        out_dir.mkdir(parents=True, exist_ok=True)
    elif len(files) > 1:
        raise EspressoError(f"--format {form} describes one recording, and there are {len(files)}.", "Give --out-dir.")
    return files


def print_lines(form: str, audio: Audio, key: str, recording: str, transcript: Transcript) -> None:
    if form == "json":
        words = [word._asdict() for word in transcript.words]
        print(
            json.dumps({"id": key, "source": audio.source, "text": transcript.text, "words": words}, ensure_ascii=False)
        )
    elif form == "text":
        print(f"{key} {transcript.text}".rstrip())
    else:
        for word in transcript.words:
            print(word.line(recording))


if __name__ == "__main__":
    cli.run(main)
