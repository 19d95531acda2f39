"""Fast arithmetic: the back ends that all the models run on, and the threads that drive them."""
