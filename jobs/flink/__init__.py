"""Deployment and setup that the Flink jobs share."""
