#!/usr/bin/env python3
"""Print what is said in audio of any length, with a recipe's finished experiment.

text  `name words...`, a line for each file
ctm   `name 1 start duration word confidence`, a line for each word
json  a line for each file, with an object of id, source, text, and words with their times and confidences

Times count from the start of the recording. For a data dir with segments, a CTM line names that recording.
"""

import json
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir, find_audio
from espresso_ext.recognition.recognizer import Recognizer


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--format", choices=["text", "ctm", "json"], default="text", help="what to print")
    parser.add_argument("--encoder", help="the encoder's new place, if it has moved")
    parser.add_device()
    parser.add_argument("experiment_dir", type=Path, help="a model's folder after stage 8, or any folder above it")
    parser.add_argument("audio", type=Path, nargs="+", help="audio files, or a Kaldi data dir")
    args = parser.parse_args()
    data = DataDir(args.audio[0]) if len(args.audio) == 1 and (args.audio[0] / "wav.scp").exists() else None
    audio, recordings = (data.audio, data.recording_of) if data else (find_audio(args.audio), {})
    recognizer = Recognizer.load(args.experiment_dir, args.device, encoder=args.encoder)
    for key, transcript in recognizer.recognize(audio).items():
        text, words = transcript.text, transcript.words
        if args.format == "json":
            timed = [word._asdict() for word in words]
            print(
                json.dumps({"id": key, "source": audio[key].source, "text": text, "words": timed}, ensure_ascii=False)
            )
        elif args.format == "text":
            print(f"{key} {text}".rstrip())
        elif words:
            print("\n".join(word.line(recordings.get(key, key)) for word in words))


if __name__ == "__main__":
    cli.run(main)
