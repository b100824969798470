"""Supervise an unchanged MCP client and server."""

import typer

app = typer.Typer(help="Supervise an unchanged MCP client and server.")
