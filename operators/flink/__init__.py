"""The PyFlink functions."""
