"""The worker's calls over HTTP on localhost."""
