"""Jobs that process files in this process, without Flink."""
