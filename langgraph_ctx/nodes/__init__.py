"""The five stages before every model call: select, order, budget, compact and retrieve."""
