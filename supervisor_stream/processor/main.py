"""The process round a processor: its event loop, signals, logs and web endpoints."""

import asyncio
import gc
import logging
import sys

from supervisor_stream.processor.processor import Processor, ProcessorSettings
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.service import health
from supervisor_stream.service.logs import log_as_json
from supervisor_stream.service.signals import on_stop_signal

log = logging.getLogger(__name__)

# While a thread indexes a state or judges a slow input, the loop waits this long for its turn after each system call.
_SWITCH_INTERVAL_S = 0.0005
# Judging makes no cycles, so at the default of 700 the collector would walk every batch many times for nothing.
_YOUNG_OBJECTS = 50_000
# glibc keeps freed blocks up to the size of the largest so far. Else each batch would fault its buffers in anew.
_KEPT_BLOCK_BYTES = 16 * 1024 * 1024


def serve(settings: ProcessorSettings, web_host: str, web_port: int | None) -> None:
    """Returns after SIGTERM or SIGINT. The process is expected to end then."""
    log_as_json()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.set_threshold(_YOUNG_OBJECTS)
    bytes(_KEPT_BLOCK_BYTES)
    loop = _new_loop()
    asyncio.set_event_loop(loop)
    try:
        # Not `asyncio.run`, which would wait for ever on the tasks of Faust's that ignore cancellation.
        loop.run_until_complete(_serve(settings, web_host, web_port))
    except SupervisorError:
        raise
    except (Exception, asyncio.CancelledError):
        log.critical("The processor has failed; nothing uncommitted is visible", exc_info=True)
        raise SystemExit(3) from None
    finally:
        logging.disable()  # those tasks would be reported as they are collected


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def _serve(settings: ProcessorSettings, web_host: str, web_port: int | None) -> None:
    processor = Processor(settings)
    telemetry = processor.telemetry
    with on_stop_signal(processor.stop):
        try:
            if web_port is not None:
                routes = health.probes(processor.health.why_not_healthy, processor.health.why_not_ready)
                await health.serve(web_host, web_port, routes | {"/metrics": lambda: (200, *telemetry.render())})
            await processor.run()
            log.info("The processor has stopped")
        finally:
            telemetry.shutdown()
