"""Lexicons and language models. Start with dictionary.py, which makes both for a corpus.

- reading.py and word_lists.py read its sources in the spelling of the transcripts.
- lexicon.py and lexicon_checks.py read a lexicon, spelling.py fits its words to the transcripts, and english.py has
  the CMU dictionary. espeak.py asks espeak-ng. g2p.py guesses what they lack, from the alignments of graphones.py.
- mixture.py trains the LM with the n-gram arithmetic of backoff.py. arpa.py reads the file format.
- letters.py spells words for CTC, and has the n-grams of letters for the words that an LM lacks.
- neural.py scores sentences with a pretrained LM, for rescoring.
"""
