"""The people's side: a web app and JSON API that keep no database, and rebuild their view from Kafka.

`local.serve_locally` embeds it, `server.serve` runs it, and `sending.send_command` needs neither.
"""
