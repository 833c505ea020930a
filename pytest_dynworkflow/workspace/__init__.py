"""Private copies of the project, in which items edit and test."""
