"""The encoders' networks. base.py has their interface, and fbank.py and whisper.py are short examples of it.

wav2vec2.py also runs HuBERT, WavLM and data2vec. Its layers are in convolutions.py and transformer.py.
w2v_bert.py has the Conformer.
"""
