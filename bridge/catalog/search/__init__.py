"""Finding tools for a query, and for a user's message before the model asks."""
