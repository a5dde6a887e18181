"""Distances, the box tree and neighbor search."""
