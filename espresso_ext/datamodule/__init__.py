"""The data module, which turns lhotse's cuts into batches for any PyTorch loop.

Read `module` and its `options` first. Its `loader` takes each batch's cuts from `sampler`, and `batches` makes tensors
of them: `arrange` joins cuts and adds noise, `features` loads the inputs, and `targets` the frame targets.
"""
