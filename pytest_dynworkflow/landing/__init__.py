"""The merge queue, which brings edits into the user's tree, and undo."""
