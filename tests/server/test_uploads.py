"""Compressed bodies."""

import gzip
import json
import zlib

import pytest
from support.routers import error_of

from paceline.core import limits

BODY = json.dumps({"content": "Grüße " * 2000}).encode()


def send(server, content, encoding):
    return server.client.post("/tokenize", content=content, headers={"Content-Encoding": encoding})


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("gzip", gzip.compress(BODY)),
        ("GZIP, identity", gzip.compress(BODY[:99]) + gzip.compress(BODY[99:])),
        ("deflate", zlib.compress(BODY)),
        ("deflate", zlib.compress(BODY, wbits=-zlib.MAX_WBITS)),
        ("identity", BODY),
    ],
    ids=["gzip", "two members", "deflate", "bare deflate", "identity"],
)
def test_a_compressed_body_is_read(server, encoding, content):
    expected = server.post("/tokenize", **json.loads(BODY))
    assert send(server, content, encoding).json() == expected
    assert send(server, (bytes([byte]) for byte in content), encoding).json() == expected


def test_a_stream_follows_a_compressed_body(server):
    body = gzip.compress(json.dumps({"prompt": "Hi", "n_predict": 3, "stream": True}).encode())
    response = server.client.post("/completion", content=body, headers={"Content-Encoding": "gzip"})
    assert '"tokens_predicted":3' in response.text.replace(" ", "")


@pytest.mark.parametrize("encoding", ["br", "zstd", "gzip, gzip"])
def test_another_encoding_gets_415(server, encoding):
    response = send(server, BODY, encoding)
    assert (response.status_code, response.headers["accept-encoding"]) == (415, "gzip, deflate")
    assert encoding in error_of(response)[2]


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_damaged_or_huge_compressed_body_is_refused(server, encoding, compress):
    for damaged in (BODY, compress(BODY)[:-3]):
        status, _, message = error_of(send(server, damaged, encoding))
        assert (status, f"not valid {encoding}" in message) == (400, True)
    assert send(server, compress(bytes(limits.BODY_BYTES + 1), 1), encoding).status_code == 413
