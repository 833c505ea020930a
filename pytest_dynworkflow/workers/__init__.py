"""Worker processes: starting them, giving them items, and hearing back."""
