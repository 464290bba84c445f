"""Looking at a server whose models come and go."""

import json
from contextlib import contextmanager

import psutil
import pytest

from support import tiny


def endless_model(path, **options):
    """Its context takes minutes to fill."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny, "CONTEXT", 2**18)
        return tiny.hybrid(path, **options)


def workers(server):
    return psutil.Process(server.process.pid).children()


def listed(server, query=""):
    return {model["id"]: model for model in server.get(f"/models{query}")["data"]}


def running(server):
    """The status of each model that is not unloaded."""
    statuses = {name: model["status"]["value"] for name, model in listed(server).items()}
    return {name: status for name, status in statuses.items() if status != "unloaded"}


def error_of(response):
    error = response.json()["error"]
    assert error["code"] == response.status_code
    return error["code"], error["type"], error["message"]


@contextmanager
def following(server):
    """An iterator over the events of /models/sse."""
    with server.client.stream("GET", "/models/sse") as response:
        assert response.headers["content-type"] == "text/event-stream"
        yield (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line)
