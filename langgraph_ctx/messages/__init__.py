"""What a request is made of: messages as steps, their tokens, sections and rendering. No I/O."""
