"""One module per framework. Its `INSTALLERS` say what to do when a module of that one is imported.

A plug-in shows the collector what torch's own calls do not: the framework's update, its saves and its loader.
It also asks the framework for its layout and settings; see `recording/frameworks.py`.
"""
