"""Tools that make data dirs from other data dirs, repair them, and export them."""
