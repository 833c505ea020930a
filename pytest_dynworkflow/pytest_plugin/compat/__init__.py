"""Code that relies on how pytest works inside, beyond its documented API."""
