"""Whose a request is."""

from typing import Self

from fastapi import Request
from pydantic import PrivateAttr

from paceline.core.owners import Owner, salt_digest
from paceline.front.api.bodies import Body


def key_of(request: Request) -> str:
    """Returns the digest of the API key with which `AccessGuard` let the request in."""
    key: str = request.state.key
    return key


class OwnedBody(Body):
    """A body with something in it that may be cached. It has an `owner` once it has been `read`."""

    cache_salt: str = ""
    _owner: Owner = PrivateAttr()

    @classmethod
    async def read(cls, request: Request) -> Self:
        body = await super().read(request)
        body._owner = Owner(key_of(request), salt_digest(body.cache_salt))
        return body

    @property
    def owner(self) -> Owner:
        return self._owner
