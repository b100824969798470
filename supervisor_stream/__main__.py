"""`python -m supervisor_stream` is the `supervisor-stream` command."""

from supervisor_stream.cli import main

main()
