"""The map: one file reduced to a small summary. Work across ranks sees summaries only."""
