"""The report: tables and plots of an experiment, on one page."""
