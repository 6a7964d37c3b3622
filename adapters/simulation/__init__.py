"""Runs a real proxy against the stand-in for the API, for `demo` and `estimate`. No key is needed."""
