"""Turns in the store.

`records` keeps the events of a finished turn, and `restore` adds them to the client's history.
`journal` keeps those of a turn that is still writing, and `retries` tells a retry from a new job.
"""
