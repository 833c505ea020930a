"""The dynworkflow command."""
