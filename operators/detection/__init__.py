"""A bucket's detector, state and output."""
