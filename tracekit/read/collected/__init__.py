"""The folders of a collected run, and how a trace gets from the staging folder to the output folder.

`collect` uses this while its job runs. Reading uses it for whatever a collector did not get to publish.
"""
