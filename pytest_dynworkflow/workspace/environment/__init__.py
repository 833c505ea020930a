"""What makes a command in a copy test that copy: ignored files, packages and Pythons."""
