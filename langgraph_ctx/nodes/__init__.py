"""The five stages, the pipeline that joins them, and the decisions that they make."""
