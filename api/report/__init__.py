"""Output formats of an evaluation: JSON, text tables, a job file and an HTML report."""
