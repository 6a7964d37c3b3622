"""Real agents' recorded runs, replayed with and without the bridge."""
