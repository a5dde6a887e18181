"""The batch Flink job that ranks the top-n outliers of a topic."""
