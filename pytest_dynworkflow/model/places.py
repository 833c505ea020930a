"""Paths in a project that are needed before anything heavier is imported."""

RUNS = ".dynamic-workflows/runs"
"""The folder that holds every run folder."""

LANDINGS = f"{RUNS}/.landings"
"""The records for repair and undo."""

SETTINGS_FOLDER = ".dynamic-workflows/"
"""Where agents.json, the baseline and the run folders lie."""
