"""What outlives the window: the archive, its indexes, and the model's tools for reaching them."""
