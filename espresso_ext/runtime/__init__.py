"""What every step stands on: its output folder, its jobs, and its files and errors. Nothing here knows of speech.

Read errors.py and files.py first. Then output.py, which skips, resumes or redoes a step, and rests on records.py
(step.json), stamps.py (whether a file has changed), provenance.py (the inputs' files), ownership.py (which files may be
replaced) and logs.py. Then jobs.py, which runs a step's work through launcher.py or slurm.py, with lease.py and
processes.py to stop it. script.py wraps a script's main function. The other files are small helpers that stand alone.
"""
