"""The one exception that users see."""


class TracekitError(Exception):
    """Bad input or usage. The message names the file, the cause and the remedy."""


def missing_extra(package: str, extra: str) -> TracekitError:
    """The remedy names no package on PyPI, since tracekit is installed from a clone."""
    return TracekitError(
        f"{package} is not installed. It comes with the `{extra}` extra: in your clone of tracekit, run "
        f"`pipx install --force '.[{extra}]'`, or `pip install '.[{extra}]'` if you installed it with pip."
    )
