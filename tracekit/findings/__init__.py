"""One rule a module. `registry.py` lists them, and weighs what they find by replay."""
