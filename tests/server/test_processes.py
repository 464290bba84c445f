"""Clients that leave, and fronts that are stopped."""

import json
import os
import signal
import socket
from contextlib import suppress

import psutil
import pytest
from support.routers import endless_model
from support.servers import eventually, metric, serving

ENDLESS = {"prompt": "Hello", "ignore_eos": True}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """A server with one slot, whose context takes minutes to fill."""
    return "-m", endless_model(tmp_path_factory.mktemp("long") / "tiny.gguf"), "-np", 1, "--metrics"


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def n_waiting(server):
    return metric(server, "llamacpp:requests_deferred")


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_slot(flags, stream):
    body = json.dumps(ENDLESS | {"stream": stream})
    with serving(*flags) as server:
        address = server.client.base_url.host, server.client.base_url.port
        message = (
            f"POST /completion HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        with socket.create_connection(address) as running:
            running.sendall(message)
            eventually(lambda: server.get("/slots")[0].get("next_token", [{}])[0].get("n_decoded"))
            with socket.create_connection(address) as queued, socket.create_connection(address) as unfinished:
                queued.sendall(message)
                unfinished.sendall(message[:-5])
                eventually(lambda: n_waiting(server) == 1)
            eventually(lambda: n_waiting(server) == 0)
        assert server.post("/completion", **ENDLESS, n_predict=5)["tokens_predicted"] == 5
        assert server.log.count("(cancelled)") == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_tells_clients_and_leaves_no_process(flags, how):
    with serving(*flags, "--drain-seconds", 0.2) as server, server.stream("/completion", **ENDLESS) as events:
        next(events)
        worker = server.worker
        server.process.send_signal(how)
        *_, last = events
        assert last["error"]["message"] == "the server is stopping"
        assert server.process.wait(30) == 0
        assert is_gone(worker)


def test_sigterm_lets_an_answer_end_and_takes_no_other(flags):
    with (
        serving(*flags, "--drain-seconds", 60) as server,
        server.stream("/completion", **ENDLESS, n_predict=2000) as events,
    ):
        next(events)
        server.worker.terminate()  # as systemd does
        server.process.terminate()
        eventually(lambda: server.client.get("/health").status_code == 503)
        assert (
            server.client.post("/completion", json=ENDLESS).json()["error"]["message"]
            == "the server is stopping"
        )
        assert list(events)[-1]["tokens_predicted"] == 2000
        assert server.process.wait(30) == 0


def test_a_killed_front_leaves_no_process(flags):
    with serving(*flags) as server, server.stream("/completion", **ENDLESS) as events:
        next(events)
        worker = server.worker
        server.process.kill()
        assert eventually(lambda: is_gone(worker))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_load_answers_503_and_can_be_stopped(tmp_path, how):
    os.mkfifo(never_readable := tmp_path / "slow.gguf")
    with serving("-m", never_readable, wait=False) as server:
        error = {"code": 503, "message": "Loading model", "type": "unavailable_error"}
        assert server.client.get("/health").json() == {"error": error}
        assert server.client.post("/completion", json=ENDLESS).status_code == 503
        worker = server.worker
        server.process.send_signal(how)
        server.process.wait(30)
        assert eventually(lambda: is_gone(worker))


def test_a_prompt_that_gets_no_answer_is_counted_and_shown(flags):
    with serving(*flags) as server:
        n_run = server.post("/completion", prompt="Warm the cache", n_predict=0)["timings"]["prompt_n"]
        assert f"prompt_tokens_total {n_run}" in server.client.get("/metrics").text
        assert server.get("/slots")[0]["n_prompt_tokens_processed"] == n_run > 0


def test_a_file_that_has_taken_the_sockets_place_outlives_the_server(tmp_path):
    path = tmp_path / "s.sock"
    with serving("--models-dir", tmp_path, "--host", f"127.0.0.1,{path}") as server:
        path.unlink()
        path.write_text("Theirs")
        server.process.terminate()
        assert (server.process.wait(30), path.read_text()) == (0, "Theirs")
