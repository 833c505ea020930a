"""Paid answers on disk, and the rules for when one still holds."""
