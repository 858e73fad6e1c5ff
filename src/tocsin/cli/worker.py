"""`tocsin worker`, which runs roles in the foreground until a signal says to stop."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated

import typer
import uvloop

from tocsin.cli.logs import log_to_standard_error, logging_as_configured
from tocsin.cli.options import LoadedConfig
from tocsin.config import Config
from tocsin.connectors.telemetry.listener import listening
from tocsin.connectors.telemetry.monitor import Monitor
from tocsin.roles import ROLES, runner
from tocsin.topologies.worker import Ready, Runner, serve


def worker(
    config: LoadedConfig,
    roles: Annotated[list[str], typer.Argument(metavar="ROLE...", help=", ".join(ROLES))],
) -> None:
    """Run one or more roles. SIGTERM finishes the sends in flight, then stops."""
    if unknown := [role for role in roles if role not in ROLES]:
        raise typer.BadParameter(f"{unknown[0]} is not one of {', '.join(ROLES)}")
    log_to_standard_error(logging.INFO)
    run_roles(roles, config, lambda _: print("ready:", *roles, flush=True))


def run_roles(
    roles: Sequence[str], config: Config, ready: Callable[[Callable[[], object]], None]
) -> None:
    """Runs roles until SIGINT or SIGTERM.

    Calls `ready` once they are at work, with a function that stops them from any thread.
    """

    async def main(runners: Mapping[str, Runner]) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, stop.set)

        def started() -> None:
            # Nearly all that exists by now lives for ever, and the records form no cycles.
            gc.freeze()
            gc.set_threshold(50_000)
            # A commit's thread needs the interpreter several times, and by default waits 5 ms for
            # each while a fan-out keeps the loop busy.
            sys.setswitchinterval(0.0005)
            ready(partial(loop.call_soon_threadsafe, stop.set))

        await serve_monitored(runners, config, stop, started)

    with logging_as_configured(config):
        config.require_keys()
        uvloop.run(main({name: runner(name, config) for name in roles}))


async def serve_monitored(
    runners: Mapping[str, Runner], config: Config, stop: asyncio.Event, ready: Ready
) -> None:
    """As `serve`, with metrics and probes from first to last if they are configured."""
    settings = config.kafka, config.require_keys(), config.worker, config.rules, config.channels
    serving = partial(serve, runners, *settings, stop, defaults=config.default_preferences)
    if (listen := config.telemetry.listen) is None:
        return await serving(ready)
    at_work = asyncio.Event()

    def started() -> None:
        at_work.set()
        ready()

    monitor = Monitor(
        config.kafka.partitions,
        config.telemetry.stuck_after.seconds,
        is_ready=lambda: at_work.is_set() and not stop.is_set(),
    )
    with listening(monitor, listen.host, listen.port):
        beating = asyncio.create_task(monitor.beat())
        try:
            return await serving(started, monitor)
        finally:
            beating.cancel()
