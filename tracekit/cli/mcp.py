"""`tracekit mcp`."""

from importlib.util import find_spec

import click

from tracekit.errors import missing_extra


@click.command()
def mcp() -> None:
    """Serve analyze, tables, whatif and diff to a coding agent, over MCP on stdio. It only reads."""
    if find_spec("mcp") is None:
        raise missing_extra("The MCP SDK", "mcp")
    from tracekit.mcp_server import serve

    serve()
