"""The streaming Flink job."""
