"""What every long-running program needs.

signals      stopping in good order
health       `/healthz`, `/readyz` and `/metrics`
background   threads and tasks that do not hold up the event loop or the exit
files        following a file that changes; `writers` tells whether it is finished
http         serving an ASGI app; `models` checks its requests
logs         JSON or text on stderr
settings     environment variables whose bad values are only warned of

The SDK imports the first three, so they and this file need nothing from the `server` extra.
"""
