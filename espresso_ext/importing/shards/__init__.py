"""Datasets whose audio lies in shards: Parquet files, WebDataset tars and lhotse Shar. See docs/datasets.md."""
