"""Replays saved conversations against the stand-in, with a model that does what the recorded one did."""
