"""Work in one file that a known change would remove or shorten. One module per kind of such work."""
