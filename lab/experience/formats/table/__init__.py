"""Tables with a row for each step: CSV, TSV, Parquet, `.npz` and dataframes."""
