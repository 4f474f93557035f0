"""Results laid out for terminals, files and browsers."""
