"""Private copies of the project, and landing their edits."""
