"""Each build's speed and size on paper. `make model` prints them."""
