"""Plotly charts of a run, shared by the dashboard and the HTML report. None stands for nothing to draw."""
