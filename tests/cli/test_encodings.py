"""A terminal that cannot show a character gets an escape for it, and JSON is UTF-8 whatever the terminal is."""

import json
import os
import subprocess
import sys

SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop")
server.tool("order", description="Caf\\u00e9 \\u2603")(lambda: None)
server.run()
"""


def run(folder, encoding, *words):
    command = [sys.executable, "-m", "supervisor_stream", *words]
    return subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True)


def test_check_reports_a_name_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "policy.yaml").write_text("règles: []", encoding="utf-8")
    ran = run(tmp_path, "ascii", "check")
    assert (ran.returncode, ran.stderr) == (1, b"") and rb"`r\xe8gles`" in ran.stdout


def test_a_tool_list_that_is_printed_is_whole(tmp_path):
    ran = run(tmp_path, "cp1252", "mcp", "tools", "--server", "shop", "--", sys.executable, "-c", SERVER)
    assert json.loads(ran.stdout)["tools"][0]["description"] == "Café ☃"
