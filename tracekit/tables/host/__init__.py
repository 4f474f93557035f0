"""What the CPU side of each rank does: host time, launches and queue depth."""
