"""Child processes that always end, with everything they started."""
