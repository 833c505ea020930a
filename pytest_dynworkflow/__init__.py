"""Run a big job across many coding agents, as a pytest run."""
