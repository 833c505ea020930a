"""Searches, listings and read-only commands that an agent ran, and doing them again."""
