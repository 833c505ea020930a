"""One module per kind of agent, each exporting its class as `PRESET`."""
