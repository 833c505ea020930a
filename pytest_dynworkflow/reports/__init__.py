"""The run folder and every output made from a run."""
