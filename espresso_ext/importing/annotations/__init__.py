"""Timed annotations of a recording: Praat TextGrids, ELAN files and subtitles."""
