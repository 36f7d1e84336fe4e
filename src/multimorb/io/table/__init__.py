"""Reading and writing of delimited text, Parquet, Excel workbooks and data frames.

`reader.open_table` is the entry point for reading, and `writer.write_tsv` for writing.
"""
