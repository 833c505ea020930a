"""The user's files: listing them, and telling what changed."""
