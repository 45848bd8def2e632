"""Parquet: the reader, and the Thrift parser that measures a file before it is decoded."""
