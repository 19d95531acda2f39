"""The data module: lhotse's cuts to batches for any PyTorch loop. See docs/data-module.md."""
