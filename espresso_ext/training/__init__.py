"""Stage 6: the step that trains an acoustic model. Only its jobs load fairseq."""
