"""What the five stages work with: the thread, their results, the limits, and the exchange with a model."""
