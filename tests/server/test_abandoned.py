"""Requests with huge images cost little once their clients have left, and leave little behind."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from PIL import Image
from support import projectors, tiny
from support.projectors import data_url, image, in_base64, saved
from support.servers import eventually, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    projectors.qwen(folder / "mmproj-tiny.gguf")
    with serving(
        "-m", tiny.hybrid(folder / "tiny.gguf"), "-c", 32768, "--rope-scale", 16, "-np", 1
    ) as served:
        yield served


@pytest.fixture(scope="module")
def huge():
    """Makes files of a few kilobytes with 67 million pixels. Each has a hash of its own."""
    file, numbers = saved(Image.new("1", (8192, 8192))), iter(range(256))
    return lambda count: [file + bytes([next(numbers)]) for _ in range(count)]


def chat(files):
    parts = [{"type": "image_url", "image_url": {"url": data_url(file)}} for file in files]
    return {"messages": [{"role": "user", "content": parts}], "max_tokens": 1}


def native(files):
    prompt = {"prompt_string": "<__media__>" * len(files), "multimodal_data": list(map(in_base64, files))}
    return {"prompt": prompt, "n_predict": 1}


def work_of(process):
    return sum(process.cpu_times()[:2])


@pytest.mark.parametrize(("path", "body_of"), [("/v1/chat/completions", chat), ("/completion", native)])
def test_the_images_of_a_client_that_has_left_are_not_decoded(server, huge, path, body_of):
    worker, start = server.worker, work_of(server.worker)
    server.post("/apply-template", **chat(huge(1)))
    one_image, start = work_of(worker) - start, work_of(worker)
    with ExitStack() as clients:
        for _ in range(8):
            client = clients.enter_context(closing(HTTPConnection(server.url.removeprefix("http://"))))
            client.request("POST", path, json.dumps(body_of(huge(5))))
        eventually(lambda: work_of(worker) > start + one_image / 4)
    for seed in range(5):  # Each would take its turn among any of the 40 that were left.
        server.post("/apply-template", **chat([image(seed).data]))
    assert work_of(worker) - start < 5 * one_image


def test_decoding_leaves_only_what_is_cached(server, huge):
    before = server.worker.memory_info().rss
    server.post("/apply-template", **chat(huge(6)))
    assert server.worker.memory_info().rss - before < 300 * 2**20
