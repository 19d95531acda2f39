"""Pretrained speech encoders, which turn audio into frames of features.

Stage 3 starts in dump.py. feature_source.py describes the encoder and its layer, running.py batches the audio and runs
it, and to_store.py writes the frames. checkpoints/ finds and reads a model's files, and model_loading.py builds one of
the networks in models/ from them. The Python API is encoder.py, with python_api.py, given_audio.py, encode_batch.py
and waves.py.
"""
