"""`tracekit mcp`."""

from importlib.util import find_spec

from tracekit.errors import TracekitError


def mcp() -> None:
    """Serve analyze, tables, whatif and diff to a coding agent, over MCP on stdio. It only reads."""
    if find_spec("mcp") is None:
        raise TracekitError("The MCP SDK is not installed. Run `pip install 'tracekit-torch[mcp]'`.")
    from tracekit.mcp_server import serve

    serve()
