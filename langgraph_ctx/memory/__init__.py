"""What can be recalled: long-term memories, documents, and the past of a thread."""
