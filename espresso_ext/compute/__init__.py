"""The back ends that all the models run on (our C kernels and torch), and the threads that drive them."""
