"""Fast arithmetic: the back ends that encoders and quantizers run on, and the threads that drive them."""
