"""The digest: the state of the work, written from the steps that have left the window. It needs no model.

`reading` turns each step into events, and `parts` cuts their texts. `work` says which of them still hold, `choosing`
takes what a successor needs, `page` sets that out, and `writing` joins it with the notes and any summary.
"""
