"""One signed processor, the real commands around it, and the official client."""

import os
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

from supervisor_stream import Worker
from supervisor_stream.gateways.mcp import catalogue
from supervisor_stream.gateways.mcp.gateway import Gateway
from supervisor_stream.gateways.mcp.journal import Journal
from tests.support.deployment import KEYRING, Deployment
from tests.support.programs import COMMAND, Background, run

TILL = [sys.executable, str(Path(__file__).with_name("till.py"))]

POLICY = """
actions:
  git.git_status: {executor: git}
  git.git_commit: {executor: git, risk: high}
  till.refund: {executor: till, args: {customer: string, amount: number}}
  web.refund: {executor: web, args: {customer: string, amount: number}}
  orphan.refund: {executor: nobody, args: {customer: string, amount: number}}
  slow.misbehave: {executor: slow}
  till.read_file: {executor: till, read_only: true}
  web.screenshot: {executor: web}
  "till.*": {executor: till}
rules:
  - {id: review, action: till.refund, when: args.amount > 1000, then: escalate, reason: Over the limit.}
  - id: cap
    action: till.refund
    when: args.customer == 'new' && args.amount > 100
    then: revise
    suggest: {amount: "100"}
    reason: New customers get at most 100.
"""


class McpDeployment(Deployment):
    def start_processor_with(self, policy, directory):
        super().start_processor_with(policy, directory)
        self.folder, self.ledger = directory, directory / "ledger"
        self.ledger.touch()

    def env(self):
        return super().env() | {"XDG_STATE_HOME": str(self.folder)}

    def effects(self, customer):
        return [line for line in self.ledger.read_text().splitlines() if customer in line.split()]

    def save_tools(self, server, *address):
        path = self.folder / f"{server}.json"
        path.write_text(run(*COMMAND, "mcp", "tools", "--server", server, *address))
        return path

    def executor(self, server, *options, env=None):
        return Background(*COMMAND, "mcp", "executor", "--server", server, *options, env=self.env() | (env or {}))

    def gateway_command(self, tools, *options):
        return [*COMMAND, "mcp", "gateway", "--tools", str(tools), "--agent", "coder", *map(str, options)]

    def stdio_client(self, tools, *options, **settings):
        program, *args = self.gateway_command(tools, *options)
        return Client(StdioServerParameters(command=program, args=args, env=os.environ | self.env()), **settings)

    @asynccontextmanager
    async def client(self, tools, *, journal=None, wait_s=120, worker=None):
        """Through a gateway in this process, which is quicker to start. `tools` is a path or a catalogue."""
        worker = worker or Worker("coder", connection=self.connection, key=KEYRING.issue("worker"), patience=120)
        offered = catalogue.load(tools) if isinstance(tools, Path) else tools
        calls = Journal(journal or self.folder / f"{uuid.uuid4()}.db")
        try:
            async with Client(Gateway(offered, worker, calls, wait_s=wait_s).server) as client:
                yield client
        finally:
            await worker.close()
            calls.close()


def text(result):
    return "\n".join(block.text for block in result.content)
