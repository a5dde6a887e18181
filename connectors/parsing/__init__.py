"""Parse numbers, dates and missing values."""
