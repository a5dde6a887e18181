"""Top-n ranking: iORCA with a pre-cutoff value, and tree search."""
