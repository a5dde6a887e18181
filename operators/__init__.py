"""The operators of the Flink jobs: batching, ordering, detection and ranking."""
