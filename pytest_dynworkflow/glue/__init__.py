"""The parts that talk to pytest and xdist."""
