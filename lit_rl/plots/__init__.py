"""The pictures of `lit-rl plot`."""
