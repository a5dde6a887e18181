"""Connectors for files, Kafka and Flink: input parsing, message formats and JVM processes."""
