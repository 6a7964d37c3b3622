"""What is cheapest to show the model, by expected cost with caching and by what a caller did before."""
