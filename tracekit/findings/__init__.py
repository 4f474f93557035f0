"""One rule a module. `registry.py` lists them, and `weighing.py` finds what each is worth."""
