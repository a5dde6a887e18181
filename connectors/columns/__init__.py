"""Select columns and infer their roles."""
