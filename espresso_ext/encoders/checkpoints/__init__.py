"""Finding and reading pretrained weights: on the hub, in a transformers folder, or in a fairseq file."""
