#!/usr/bin/env python3
"""Split a data dir into <out_dir>/{train,dev,test}, or with --parts into <out_dir>/{1,2...}.

If the data dir has an utt2split, the sets that it names are kept. A missing dev or test set is held out from train: by
speaker if there are four or more, or else by recording, or else by utterance. An utterance that has audio of dev or
test is left out of train, and one that has audio of test is left out of dev.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.held_out.recordings import keep_apart
from espresso_ext.data.held_out.speakers import speaker_note, voices_of
from espresso_ext.data.tools.split import choose_sets, job_parts, write_parts


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--held-out",
        type=cli.share,
        default=0.1,
        help="the share for dev, and again for test; each gets at most 5 hours",
    )
    parser.add_argument("--parts", type=cli.positive, help="split into this many parts of about equal duration")
    parser.add_argument("--per-utt", action="store_true", help="with --parts, let a speaker be in several parts")
    parser.add_seed()
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    if args.held_out > 0.4:
        parser.error("--held-out takes at most 0.4, since dev and test each get that share")
    data = DataDir(args.data_dir)
    if args.parts:
        by_speaker = not args.per_utt and (data.path / "utt2spk").exists()
        write_parts(data, job_parts(data, args.parts, by_speaker), args.out_dir)
    else:
        sets, how = choose_sets(data, args.held_out, args.seed)
        sets, left_out = keep_apart(data, sets)
        print(f"{args.data_dir}: {how}")
        write_parts(data, sets, args.out_dir, left_out)
        voices = {name: voices_of(data, keys) for name, keys in sets.items()}
        if (data.path / "text").exists() and (note := speaker_note(voices.pop("train"), voices)):
            print(note)


if __name__ == "__main__":
    cli.run(main)
