"""MCMP: micro-clusters, minimal probing and the expiry queue."""
