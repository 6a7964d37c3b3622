"""Result shapes: the field names and types that each tool returns, learned from its results."""
