"""What every step stands on: output folders, jobs, launchers, files and errors."""
