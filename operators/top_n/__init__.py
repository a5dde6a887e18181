"""Buffer records and rank them by key."""
