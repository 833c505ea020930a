"""Bounds on what a workflow may produce, so that a runaway step cannot take the machine down."""

MAX_ITEMS = 250_000
"""The most items of a run, values in one source, and results of one item."""
MAX_RESULT_BYTES = 64 * 1024 * 1024
"""The most that one item's results may take as JSON."""
MAX_RUN_RESULT_BYTES = 512 * 1024 * 1024
"""The same for all results of a run."""
MAX_NESTING = 100
"""The deepest nesting of lists and objects in one value. pydantic reads no more than 200 levels."""
MAX_ITEM_RECORDS = 100_000
"""The most calls, commands and report entries of one item."""
