"""Audio to codes: an encoder and a quantizer, run together."""
