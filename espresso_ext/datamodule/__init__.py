"""The data module, which turns lhotse's cuts into batches for any PyTorch loop. See docs/data-module.md."""
