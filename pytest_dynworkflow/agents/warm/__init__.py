"""Long-lived agent processes that serve many calls."""
