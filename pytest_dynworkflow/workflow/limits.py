"""Bounds on what a workflow may produce, so that a runaway step cannot take the machine down."""

MAX_ITEMS = 250_000
MAX_RESULT_BYTES = 64 * 1024 * 1024
"""For all the results of one item, as JSON."""
MAX_RUN_RESULT_BYTES = 512 * 1024 * 1024
MAX_NESTING = 100
"""Of lists and objects in one value. pydantic reads no more than 200 levels."""
MAX_ITEM_RECORDS = 100_000
"""Calls, commands and report entries of one item."""
