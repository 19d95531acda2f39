"""Tools that make data dirs from other data dirs (`subset`, `split`, `combine`, `speed`), `fix` one, or `export` it."""
