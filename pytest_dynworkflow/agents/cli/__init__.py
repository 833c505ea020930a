"""What the presets for agent CLIs share."""
