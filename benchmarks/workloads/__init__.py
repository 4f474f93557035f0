"""Training jobs with known faults, and the means to collect them, for the accuracy benchmarks."""
