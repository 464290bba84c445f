from contextlib import closing

import pytest
from support.tiny import EOS

from paceline.core.requests import Generate, Sampling
from paceline.core.settings import Loading, Placement
from paceline.native.model import Model
from paceline.worker.sampling.constraint import Constraint


@pytest.fixture(scope="session")
def permits(models):
    """Whether a turn's grammar lets this be the whole answer."""

    def check(turn, text):
        request = Generate((), Sampling(), grammar=turn.grammar, reasoning=turn.reasoning)
        constraint = Constraint(request, model.vocabulary)
        for token in [*model.vocabulary.tokenize((text,), add_special=False), EOS]:
            constraint.forced = ()  # forced tokens are only one of several ways to tokenize the text
            if not constraint.allows(token):
                return False
            constraint.advance(token)
        return True

    with closing(Model(models["headless"], Loading(), Placement(), with_head=False)) as model:
        yield check
