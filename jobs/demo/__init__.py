"""`farpoint demo`: the streaming job on generated sensor data."""
