"""Plain data and errors. Imports nothing else from this package."""
