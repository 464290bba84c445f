"""What the front makes of the sandbox's results. `turn_of` sends every other test's turn the same way."""

import pickle

import pytest
from support.templates import GPT_OSS, TOOLS, template_of

from paceline.core.errors import PacelineError, RequestError
from paceline.front.chat.capabilities import describe
from paceline.front.chat.conversation import Tool
from paceline.front.chat.results import read_result, write_result
from paceline.front.chat.template import Template, TemplateRefusedError


def test_data_comes_back_as_it_was_even_if_it_looks_like_a_record():
    schema = {"enum": [["Template", {"source": ""}], ["list"], [], None, 1.5, 2**70, True, "\ud83d é"]}
    for result in (Tool("a", "b", schema), tuple(TOOLS), describe(template_of(GPT_OSS))):
        assert read_result(write_result(result)) == result


def test_an_error_keeps_its_status_and_message():
    error = read_result(write_result(TemplateRefusedError("roles must alternate")))
    assert (type(error), str(error)) == (RequestError, "roles must alternate")


@pytest.mark.parametrize(
    "written",
    [
        pickle.dumps(Template("")),
        b'["Template", {"source": ""}]',
        b'["Tool", {"unknown": 1}]',
        b"[]",
        b"[" * 100_000,
    ],
    ids=["a pickle", "an unlisted class", "a wrong field", "no name", "too deep"],
)
def test_nothing_but_a_listed_record_is_made(written):
    with pytest.raises(PacelineError, match="no result"):
        read_result(written)
