"""Flink table descriptors, REST client, embedded gateway and code archives."""
