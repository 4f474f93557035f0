"""Views of a job, one module per question."""
