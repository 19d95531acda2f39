"""The output of a step that may leave out bad recordings."""

from collections.abc import Callable
from dataclasses import dataclass, field

from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.records import Record


@dataclass(frozen=True)
class RetryingOutput(Output):
    """A recording that was left out may be usable now, although no fingerprint of the step's inputs has changed."""

    is_final: Callable[[Result], bool] = field(kw_only=True, compare=False)
    """Tries the recordings that an earlier result left out, and says whether they are all still to be left out."""

    def earlier(self) -> Record:
        record = super().earlier()
        return record if record and self.is_final(record["result"]) else {}
