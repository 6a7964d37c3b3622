"""Answer quality with and without the bridge, on BFCL's multi-turn tasks."""
