"""Convert batches of messages to chunks."""
