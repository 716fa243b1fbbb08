"""The three ways into a graph: `attach`, the middleware, and nodes wired by hand."""
