"""The test kit. Its public name is `supervisor_stream.testing`."""
