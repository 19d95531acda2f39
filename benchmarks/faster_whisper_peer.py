#!/usr/bin/env python3
"""faster-whisper in int8, for recognizers.py. It may run in another Python, and so imports nothing of ours.

The arguments are the model, the language, the beam and the number of cores. It prints a line once it has loaded, and
then answers each line's JSON list of audio files with the list of their texts. Each core takes whole files.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel


def main() -> None:
    name, language, beam, cores = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        if not Path(name, "model.bin").exists():
            name = TransformersConverter(name, copy_files=["tokenizer.json"]).convert(f"{scratch}/model", None, "int8")
        model = WhisperModel(name, "cpu", compute_type="int8", cpu_threads=1, num_workers=int(cores))

    def transcribe(file: str) -> str:
        segments, _ = model.transcribe(file, language, beam_size=int(beam), temperature=0, without_timestamps=True)
        return "".join(segment.text for segment in segments)

    print("loaded", flush=True)
    with ThreadPoolExecutor(int(cores)) as pool:
        for line in sys.stdin:
            print(json.dumps(list(pool.map(transcribe, json.loads(line)))), flush=True)


if __name__ == "__main__":
    main()
