"""What the engineer on call sees."""
