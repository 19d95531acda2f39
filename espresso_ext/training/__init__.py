"""Stage 6: the step that trains an acoustic model. Only its jobs load fairseq.

`options` turns the flags into `settings`. `train` checks the data and launches `fairseq_job`, which runs fairseq-train
on the task in tasks/. `history` reads the losses from its log. `adapt` trains an encoder's blocks in the same way.
"""
