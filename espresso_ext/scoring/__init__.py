"""Word error rates.

Start with score.py, which scores lattices. It counts with wer.py, and lists the errors with details.py.
rules.py says which words and spellings are scored, and unknown.py sets the errors on unknown words apart.
transcripts.py scores another recognizer's text, once respelling.py has spelt it like the references.
comparison.py puts several systems in one table, and groups.py splits that by the maps that group_maps.py reads.
"""
