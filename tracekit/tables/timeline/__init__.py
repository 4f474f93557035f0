"""What each rank did when, on one clock."""
