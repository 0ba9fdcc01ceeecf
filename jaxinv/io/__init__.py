"""Parse users' CSV, spreadsheet and Parquet files into a demand history and an item table."""
