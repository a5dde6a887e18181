"""The jobs' events, records, configuration and metrics."""
