# shellcheck shell=bash
# Copy this file to local/site.sh, which git ignores, and uncomment what applies. Use absolute paths.

# Your own Kaldi: a compiled source tree, or a prefix with the programs in bin/.
# KALDI_ROOT=/opt/kaldi

# Your own Python. Nothing is installed into it for you:
# run `pip install -e .` with it once. Stage 6 also needs fairseq 0.12 there.
# ESPRESSO_PYTHON=/opt/envs/speech/bin/python3

# Where the environment is built (default: local/env). It takes about 2.5 GB, or 9 GB with CUDA.
# ESPRESSO_ENV=/scratch/espresso-env

# Which build of torch to install. The default, auto, takes the CUDA build if nvidia-smi finds a GPU.
# Set true on a cluster whose login node has no GPU, or false to keep the small CPU build.
# ESPRESSO_CUDA=true

# Take nothing from conda-forge. Without Kaldi and fairseq, stages 0, 1 and 3 to 5 still run.
# ESPRESSO_CONDA=false
