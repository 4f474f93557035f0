"""The end of the job: a signal that kills it, or `--stop`."""
