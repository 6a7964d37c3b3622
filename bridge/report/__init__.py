"""What turns cost, and what the same work would have cost the classic way."""
