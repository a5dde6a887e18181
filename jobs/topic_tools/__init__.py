"""Record, replay and tail a topic."""
