"""Telling a transcriber's notes, such as [noise], {LG} and (laughs), from the words that were spoken."""

import regex

_BRACKETED = regex.compile(
    r"""
      (?P<tag> \[[^\[\]]*\]
             | (?!(?<=<)<[^<>]*>>) <(?!\s)[^<>]*(?<!\s)>   # Two pairs are quotation marks.
             | \{[acdef](?=\ [^{}/]*\})                    # Switchboard marks fillers so, and they are spoken.
             | \{[^{}]*\}
             | \+\+\w+\+\+ )
    | [(\uff08](?P<note>[^()\uff08\uff09]*)[)\uff09]
    | \*(?P<note>[^*\s][^*]*)\*
    | \u3010(?P<note>[^\u3010\u3011]*)\u3011
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
# Parentheses also hold spoken words. So they are a tag only if they name a sound, or the lack of one.
_EVENTS = regex.compile(
    r"""
      (?:laugh|cough|sigh|gasp|groan|grunt|sob|sniff|scream|cheer|clap|beep|bleep|click|slam|bark|knock|yawn|moan|hum
        |scoff|whisper|stammer|stutter|mutter|murmur|chatter|honk|ring|sing|shout|chirp|thud|hiss|applaud|bang|crash)
        (?:s|es|[bdmp]?ing)
    | (?:chuckl|giggl|sneez|sniffl|whistl|mumbl|inhal|exhal|breath|rustl|chim)(?:es|ing)
    | buzz(?:es|ing) | cr(?:ies|ying)
    | laughter | laughs | applause | inaudible | unintelligible | indistinct | indiscernible | crosstalk | throat
    """,
    regex.VERBOSE,
)
_SOUNDS = regex.compile(
    r"""
      (?:silence|pause|music|noise|tone|sound|static|beep|bleep|click|laugh|cough|sigh|gasp|breath|sneeze|chuckle
        |chime|footstep|gunshot|smack|ringtone|jingle)s? | silent | unclear | audio | language | speech
    | lacht | lachen | gelächter | applaus | beifall | musik | stille | unverständlich | hustet | husten | seufzt
    | rires? | applaudissements | musique | bruits? | soupirs? | toux | risas? | aplausos | música | silencio | ruido
    | risate | ride | applausi | musica | silenzio | risos | silêncio | gelach | muziek | stilte | pausa | śmiech
    | смех | смеётся | смеется | аплодисменты | музыка | тишина | пауза | шум | кашель | неразборчиво | нрзб
    | 笑 | 笑声 | 笑い | 掌声 | 鼓掌 | 拍手 | 音乐 | 音楽 | 웃음 | 박수 | 음악
    """,
    regex.VERBOSE,
)
_QUALIFIERS = regex.compile(
    r"""
      \d+ | (?:second|sec|minute|min|play|end|stop|start|continue|fade|speak)s? | s | ms | of | in | out | and | no
    | long | short | brief | loud | soft | deep | heavy | background | simple | playing | speaking | foreign | lip
    | dial | dramatic | upbeat | gentle | theme | intro | outro | instrumental | piano | ascending | descending
    | white | nervous | one | two | three | four | five | ten | few | several
    """,
    regex.VERBOSE,
)
_OF_A_SENTENCE = regex.compile(
    r"i|you|s?he|it|we|they|an?|the|is|was|are|were|not|or|but|as|if|so|like|which|that|who|to|with|without|for|by|my"
)
_MOST_WORDS = 5


def split_tags(text: str) -> list[str]:
    """The text in pieces, of which those at even places are speech and those between them are tags."""
    pieces, end, start = [], 0, 0
    while found := _BRACKETED.search(text, start):
        if found["tag"] or _is_note(found["note"]):
            pieces += [text[end : found.start()], found[0]]
            end = start = found.end()
        else:
            start = found.start() + 1  # Spoken words in parentheses may have tags among them.
    return [*pieces, text[end:]]


def _is_note(text: str) -> bool:
    words = regex.findall(r"\w+", text.lower())
    if not 0 < len(words) <= _MOST_WORDS or words[0] in ("and", "of"):
        return False
    if any(map(_EVENTS.fullmatch, words)):
        return not any(map(_OF_A_SENTENCE.fullmatch, words))
    others = [word for word in words if not _SOUNDS.fullmatch(word)]
    return len(others) < len(words) and all(map(_QUALIFIERS.fullmatch, others))
