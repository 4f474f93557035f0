"""The files and settings that the job shares with tracekit. Nothing here imports torch."""
