"""One kind of finding per module. `findings/registry.py` lists them."""
