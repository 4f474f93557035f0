"""The job's side of a trial of `bench` or `tune`: it harms no file, joins no tracker, and is timed."""
