#!/usr/bin/env python3
"""Train an acoustic model on tokens or features with fairseq, and export it as <out_dir>/final.pt.

The targets are alignments (align.py's, or an ali dir of your own Kaldi recipe) or, for LF-MMI, make_numerators.py's
graphs. The inputs may also be lhotse cuts, which come through the data module.
An interrupted run resumes from its last checkpoint.
"""

from pathlib import Path

from espresso_ext import cli
from espresso_ext.acoustic.settings import CODEBOOK_LOSSES, CRITERIA, SIZES, TrainingSettings, middle_layer
from espresso_ext.acoustic.targets import open_supervised
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.training.train import switch_to_fairseq, train_am


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--am", choices=SIZES, default="tdnn", help="the kind of network")
    parser.add_argument("--criterion", choices=CRITERIA, default="cross_entropy", help="the objective")
    parser.add_argument("--hidden-size", type=cli.positive, help="the width of each layer (tdnn 192, the others 128)")
    parser.add_argument("--num-layers", type=cli.positive, help="the number of layers (lstm 2, the others 3)")
    parser.add_argument("--subsampling", type=cli.positive, default=1, help="the first layer's stride over the inputs")
    parser.add_argument("--dropout", type=cli.share, default=0.15, help="after each layer")
    parser.add_argument("--mask-prob", type=cli.share, default=0.3, help="the share of input frames hidden")
    parser.add_argument("--specaugment-config", help="a dict such as \"{'time_mask_N': 2, 'time_mask_T': 10}\"")
    parser.add_argument("--cmvn", action="store_true", help="bring features to zero mean and unit variance overall")
    parser.add_argument(
        "--quantizer", type=Path, help="embed tokens by projecting its vectors: best for many codebooks"
    )
    parser.add_chunks()
    parser.add_argument("--xent", type=cli.from_zero, default=TrainingSettings.xent, help="LF-MMI's cross-entropy term")
    parser.add_argument(
        "--l2", type=cli.from_zero, default=TrainingSettings.l2, help="LF-MMI's term on the outputs' squares"
    )
    parser.add_argument(
        "--teacher", type=Path, help="tokens of the training set, which a middle layer learns to predict"
    )
    parser.add_argument(
        "--distillation-layer", type=cli.positive, help="that layer, from 1; four fifths up if not given"
    )
    parser.add_argument(
        "--codebook-loss",
        choices=CODEBOOK_LOSSES,
        default=TrainingSettings.codebook_loss,
        help="in the joint one, each codebook sees those before it",
    )
    parser.add_argument(
        "--codebook-loss-scale", type=cli.above_zero, default=TrainingSettings.codebook_loss_scale, help="its weight"
    )
    parser.add_argument("--noise", type=Path, help="cuts such as MUSAN's, to mix into half of the training cuts")
    parser.add_argument("--autocast", action="store_true", help="train in bf16 where the hardware has it")
    parser.add_argument("--num-workers", type=cli.natural, default=0, help="processes that prepare the batches")
    parser.add_argument("--epochs", type=cli.positive, default=15, help="passes over the data")
    parser.add_argument("--lr", type=cli.above_zero, default=3e-3, help="the peak learning rate")
    parser.add_argument(
        "--max-tokens", type=cli.positive, default=1000, help="input frames in a batch, over all its parts"
    )
    parser.add_argument("--num-processes", type=cli.positive, default=1, help="on each node, with a GPU or cores each")
    parser.add_argument("--num-nodes", type=cli.positive, default=1, help="jobs that train together, through --cmd")
    parser.add_argument(
        "--update-freq", type=cli.positive, default=1, help="parts of a batch that a process takes in turn"
    )
    parser.add_seed()
    parser.add_device()
    parser.add_cmd()
    for name in ("train_inputs", "train_targets", "dev_inputs", "dev_targets", "out_dir"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    switch_to_fairseq()
    args.hidden_size, args.num_layers = args.hidden_size or SIZES[args.am][0], args.num_layers or SIZES[args.am][1]
    distilling = (args.distillation_layer, args.codebook_loss, args.codebook_loss_scale)
    if not args.teacher and distilling != (None, TrainingSettings.codebook_loss, TrainingSettings.codebook_loss_scale):
        parser.error("--distillation-layer and the --codebook-loss options need a --teacher")
    if args.teacher:
        args.distillation_layer = args.distillation_layer or middle_layer(args.num_layers)
    settings = cli.fill(TrainingSettings, args)
    train = open_supervised(args.train_inputs, args.train_targets, settings.is_chain)
    dev = open_supervised(args.dev_inputs, args.dev_targets, settings.is_chain)
    if args.teacher:
        train.learn_from(args.teacher)
    train_am(train, dev, args.quantizer, args.noise, args.out_dir, settings, args.device, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
