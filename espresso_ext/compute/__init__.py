"""Where and how tensors are computed: on our C kernels, or with torch on a processor or a GPU.

Read device.py and gpus.py, which choose the device, and then backends.py, which chooses between torch_ops.py and
native_ops.py. The latter calls kernels/. packing.py lays a batch's utterances end to end, and attention.py and
biased_attention.py work on that layout. threads.py, transfers.py and windows.py feed the device in bounded memory.
"""
