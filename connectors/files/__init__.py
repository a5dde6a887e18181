"""Read CSV, JSON Lines, Parquet, Excel, recordings and labels."""
