"""The one exception that users see."""


class TracekitError(Exception):
    """Bad input or usage. The message names the file, the cause and the remedy."""
