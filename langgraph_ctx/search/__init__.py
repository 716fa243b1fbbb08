"""Finding text by its words and its meaning. Every index here is derived, and can be rebuilt."""
