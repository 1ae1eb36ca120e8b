"""CSV and Parquet files, and DataFrames."""
