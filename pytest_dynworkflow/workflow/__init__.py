"""What a workflow file declares, and the graph of items that follows from it."""
