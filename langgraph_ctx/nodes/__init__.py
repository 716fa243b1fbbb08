"""The five stages, and the pipeline that joins them."""
