"""Sources: finding them, cutting them up, and holding a statement against them."""
