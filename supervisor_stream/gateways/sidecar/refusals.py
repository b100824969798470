"""The ways in which the sidecar turns a request away. A refused request was not sent to Kafka."""

REFUSALS = {
    "invalid": (400, "The body is not the JSON that this operation takes."),
    "forbidden": (403, "The request came from a web page, or was addressed to a host other than localhost."),
    "not_found": (404, "There is no such path."),
    "method_not_allowed": (405, "The path takes another method."),
    "too_slow": (408, "The body did not arrive in time."),
    "too_large": (413, "The body is over 256 KiB."),
    "not_json": (415, "The content type is not application/json, or the body is compressed."),
    "busy": (429, "Too many requests of this operation are waiting."),
}
"""Code -> status and meaning."""


class Refused(Exception):
    def __init__(self, code: str, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.status = REFUSALS[code][0]
        self.body = {"code": code, "message": message, "fix": fix}
