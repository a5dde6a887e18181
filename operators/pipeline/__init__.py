"""The detection steps that files and the Flink job share, from batches to JSON results."""
