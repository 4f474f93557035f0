"""The Streamlit dashboard. Pages lay out tables and figures, and compute nothing."""
