"""The controller's side of a run: calls, limits, records and landing."""
