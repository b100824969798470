"""A package, so that its fixtures end with it. Were the folder above one, pytest would import it as `mcp`."""
