"""Paths in a project that are needed before anything heavier is imported."""

LANDINGS = ".dynamic-workflows/runs/.landings"
"""The records for repair and undo."""
