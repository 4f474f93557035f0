"""What we need from Python and Linux. Nothing here imports torch."""
