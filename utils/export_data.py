#!/usr/bin/env python3
"""Write a data dir in another tool's format. NAME is the data dir's own name.

fairseq  NAME.tsv, NAME.wrd and NAME.ltr
lhotse   recordings_NAME.jsonl.gz, supervisions_NAME.jsonl.gz and cuts_NAME.jsonl.gz
csv      NAME.csv, with the columns id, path, speaker, split and text

fairseq and csv can only name whole files. Segments, single channels, commands and compressed audio are therefore
copied to NAME_audio/ as FLAC. For fairseq, so is audio that is not at 16 kHz.
"""

from pathlib import Path

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.tools.export import FORMATS, export_data


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--to", choices=FORMATS, required=True, help="the format")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    data = DataDir(args.data_dir)
    summary = data.validate(needs_text=False)
    print(f"{export_data(data, args.to, args.out_dir / args.data_dir.resolve().name)}: {summary}")


if __name__ == "__main__":
    cli.run(main)
