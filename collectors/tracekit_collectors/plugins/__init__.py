"""One module per framework. Its `INSTALLERS` say what to do when a module of that one is imported."""
