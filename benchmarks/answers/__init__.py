"""Does cutting cost answers? A model outside this process plays the API, and sees only its requests."""
