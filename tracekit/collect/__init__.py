"""The parent side of collecting: runs the job, and turns what its ranks recorded into an output folder."""
