"""What a request is made of: messages as steps, their tokens, sections, rendering and the call record. No I/O."""
