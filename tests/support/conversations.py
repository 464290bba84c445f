"""Engines that keep their conversations on disk."""

import os
from contextlib import contextmanager
from pathlib import Path

from support.engines import running


def kept(pattern="*"):
    """The files in the test's folder of conversations."""
    return sorted(Path(os.environ["PACELINE_CONVERSATIONS"]).glob(f"*/{pattern}"))


def n_bytes_kept():
    return sum(path.stat().st_size for path in kept())


def settle(engine):
    engine.engine.pool.backups.finish(60)


@contextmanager
def keeping(model, **settings):
    """All is written before it stops. A restore always counts as faster than a prefill."""
    with running(model, **{"disk_mib": 1024, "context_size": 2048} | settings) as engine:
        engine.engine.pool.restores.token_s = 1
        yield engine
        settle(engine)


def answer_once(model, asked, **settings):
    with keeping(model, **settings) as engine:
        return engine.answer(asked)


def n_cached(ticket):
    return ticket.outcome.usage.n_cached
