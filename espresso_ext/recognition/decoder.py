"""Kaldi's search over a packed recognizer's graph: acoustic scores in, timed words out."""

import tempfile
from pathlib import Path
from typing import Any

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.ctm import Word, ctm_pipe, parse_ctm
from espresso_ext.kaldi.decode import DecoderOptions, latgen_pipe
from espresso_ext.kaldi.lang import read_words
from espresso_ext.kaldi.matrices import Matrices, feed_pipe
from espresso_ext.kaldi.nbest import NeuralRescoring, add_neural_costs
from espresso_ext.kaldi.programs import kaldi_search_path
from espresso_ext.kaldi.rescore import rescoring_pipe
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_lines
from espresso_ext.runtime.launcher import available_cores

_PROGRAM = "latgen-faster-mapped-parallel"


class Decoder:
    """Each call starts Kaldi's programs, which read the graph again, and search an utterance on each core."""

    def __init__(self, folder: Path, header: dict[str, Any], device: str = "cpu") -> None:
        self._folder, self._device, self._search_path = folder, device, kaldi_search_path()
        self._spellings = {number: word for word, number in read_words(folder).items()}
        model, search = folder / "final.mdl", DecoderOptions(**header["search"])
        scale, program = stored_objective(header, folder).lattice_scale, f"{_PROGRAM} --num-threads={available_cores()}"
        steps = [latgen_pipe(search, scale, model, folder / "HCLG.fst", "best", program)]
        if (folder / "G.carpa").exists():
            steps.append(rescoring_pipe(folder))
        ctm = ctm_pipe(folder, model, header["lm_weight"], header["penalty"], header["frame_shift"]) + " >ctm"
        self._neural = NeuralRescoring.load(folder)
        if self._neural:
            steps.append(f"{self._neural.nbest_pipe()} >nbest")
            self._second_pass = f"<nbest.scored {self._neural.merging_pipe(folder)} | {ctm}"
        else:
            steps.append(ctm)
        self._first_pass = " | ".join(steps)

    def __call__(self, matrices: Matrices) -> dict[str, list[Word]]:
        """The words of each matrix that gives a lattice."""
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            self._run(self._first_pass, matrices, scratch)
            if self._neural:
                add_neural_costs(self._folder, [scratch / "nbest"], self._device)
                self._run(self._second_pass, [], scratch)
            timed = parse_ctm((line for _, line in read_lines(scratch / "ctm")), self._spellings)
            return {key: timed.get(key, []) for key in read_table(scratch / "best", "part [words...]")}

    def _run(self, pipe: str, matrices: Matrices, scratch: Path) -> None:
        if cause := feed_pipe(pipe, matrices, scratch, self._search_path):
            raise EspressoError(
                f"Kaldi failed to decode with {self._folder}: {cause}", "Copy the folder again, or run stage 8 again."
            )
