"""Datasets whose audio lies in shards: Parquet files, WebDataset tars and lhotse Shar.

`finding` lists the shards, `parquet` and `tars` read their rows, and `dataset` turns the rows into entries. Encoders
read that stream directly. For a data dir, `unpacking` copies the clips out to files.
"""
