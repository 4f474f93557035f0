"""One module a page. They lay out tables and charts, and compute nothing."""
