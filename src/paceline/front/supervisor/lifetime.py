"""The lifetime of one worker process, from its start to its fault."""

import asyncio
import tempfile
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any

from paceline.core.process import WorkerDied, WorkerProcess, start_worker
from paceline.core.pulse import SIZE, Pulse, Stage
from paceline.front.supervisor.recovery import Fault
from paceline.front.supervisor.totals import Totals
from paceline.front.supervisor.watchdog import Watchdog

Serve = Callable[[WorkerProcess], Coroutine[Any, Any, Fault]]


async def run_worker(serve: Serve, watchdog: Watchdog, totals: Totals) -> Fault:
    """Starts a worker and serves it until it fails or hangs. The worker is gone when this returns."""
    try:
        return await _run_worker(serve, watchdog, totals)
    except OSError as error:
        return Fault(f"could not be started ({error.strerror})", Stage.LOAD, is_outside=True)


async def _run_worker(serve: Serve, watchdog: Watchdog, totals: Totals) -> Fault:
    with tempfile.TemporaryFile() as shared:
        shared.truncate(SIZE)
        with closing(Pulse(shared.fileno())) as pulse:
            async with start_worker("paceline.worker", shared.fileno()) as worker:
                serving = asyncio.create_task(serve(worker))
                watching = asyncio.create_task(watchdog.watch(worker.pid, pulse))
                try:
                    await asyncio.wait([serving, watching], return_when=asyncio.FIRST_COMPLETED)
                    totals.n_stalls += not serving.done()
                    fault = (
                        serving.result() if serving.done() else Fault(watching.result(), pulse.latest().stage)
                    )
                except WorkerDied as death:
                    fault = Fault(str(death), pulse.latest().stage)
                except asyncio.CancelledError:
                    serving.cancel()
                    if pulse.latest().stage is not Stage.LOAD:
                        await worker.dismiss()
                    raise
                finally:
                    serving.cancel()
                    watching.cancel()
                return fault._replace(notes=tuple(pulse.notes()))
