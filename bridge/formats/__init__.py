"""Wire formats: how a provider's requests, responses and errors are read and written."""
