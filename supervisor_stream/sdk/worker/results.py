"""Putting together the results that come in parts."""

import logging
from collections.abc import Awaitable, Callable

from msgspec import UNSET
from msgspec.structs import replace

from supervisor_stream.protocol import codec, parts
from supervisor_stream.protocol.records import Reply, ReplyPart, ReplyParts, StepResult

Found = dict[str, dict[int, bytes]]
"""By name and number."""

log = logging.getLogger(__name__)
read_part = codec.decoder(ReplyPart).decode
_read_result = codec.decoder(StepResult).decode


async def with_whole_results(
    reply: Reply, heard: Found, fetch: Callable[[ReplyParts], Awaitable[dict[int, bytes]]]
) -> Reply:
    """Parts that were written before this request began are fetched."""
    results = []
    for result in reply.results:
        if (where := result.parts) is not UNSET:
            found = heard.get(where.name, {})
            try:
                whole = parts.join(where, found if len(found) >= where.count else await fetch(where), where.key)
                result = replace(_read_result(whole), status=result.status)
            except ValueError as cause:
                log.error("The result of step %d of %r is lost, because %s.", result.step, reply.id, cause)
                result = replace(result, result=parts.note(str(cause)), parts=UNSET)
        results.append(result)
    return replace(reply, results=results)
