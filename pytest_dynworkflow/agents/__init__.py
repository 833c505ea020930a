"""Agent settings, and running one request on one agent."""
