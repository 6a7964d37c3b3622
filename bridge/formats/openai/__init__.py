"""What OpenAI's two formats share.

A request is read into the loop's blocks. Each block keeps the provider's own JSON under `RAW`, less the parts
that the loop may change, and that JSON is what goes upstream again.
"""
