"""Reading CSV and Parquet files into columns."""
