"""Ways to say the same in fewer tokens: shrinking one message by what it is, and the digest of many."""
