"""Terminal output and signal handling."""
