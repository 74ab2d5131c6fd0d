"""What to copy, in which order, and what is left after each launch. Pure."""
