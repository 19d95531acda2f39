"""Naming the speaker of each tier, so that train, dev and test can be split by person."""

import re
from collections import Counter
from collections.abc import Mapping

from espresso_ext.importing.annotations.tiers import Tier

_CONTENT_WORD = re.compile(
    r"(?i)(?<![^\W_])(default|tier|utt|utterances?|sentences?|phrases?|words?|segments?|ipus?|turns?|speech|text|txt?|"
    r"trans|transcripts?|trans[ck]riptions?|transcripción|ortho?|orthograph(y|ic)|ort|annotations?|labels?|main)"
    r"(?![^\W\d_])"
)
_ROLE = re.compile(
    r"(?i)((speaker|spkr?|sp|sprecher|locuteur|hablante|channel|voice|participant|person)[\W_]*)?(\d{0,2}|[a-z])"
    r"|s\d|mary|john|bell|interviewee|respondent|informant|consultant|subject|guest|child|chi|mother|mot|left|right"
    r"|interviewer|int|host|narrator|man|woman|male|female"
)
"""Names that different people bear in different recordings. Praat offers Mary, John and bell for every new TextGrid."""


def person(tier: Tier) -> str:
    """The participant, or else the part of the tier's name that names someone: Ann in `tx@Ann` or `Ann - words`."""
    rest, count = _CONTENT_WORD.subn("", re.sub(r"_(phrase|Transcription)-txt-.*", "", tier.name))
    return tier.participant or (rest.strip(" -_@:.()[]") if count else rest.strip())


def name_speakers(people: Mapping[str, set[str]], owners: Mapping[str, str]) -> dict[tuple[str, str], str]:
    """The speaker of each pair of a recording and a `person` in it.

    A name is one person in all recordings. A role such as `A` or `Speaker 1` is another person in each, or in each
    speaker's folder if `owners` gives one for the recording. Where the recordings share no role, as when one has S1
    and the next S2, the roles are taken for names.
    """
    roles = {key: {name for name in names if name and _ROLE.fullmatch(name)} for key, names in people.items()}
    commonest = max(Counter(name for names in roles.values() for name in names).values(), default=0)
    are_reused = commonest > max(1, sum(map(bool, roles.values())) / 2)
    speakers = {}
    for recording, names in people.items():
        owner = owners.get(recording, recording)
        for name in names:
            if name and not (are_reused and name in roles[recording]):
                speakers[recording, name] = name
            else:
                speakers[recording, name] = owner if len(names) == 1 else f"{owner}_{name or 'unnamed'}"
    return speakers
