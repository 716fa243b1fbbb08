"""The digest: the one message that stands for everything outside the window. It needs no model.

`reading` cuts each step into units, `past` keeps them, `worth` and `choosing` pick the best, `layout` sets those out
in their order, and `writing` joins them with the notes and any summary.
"""
