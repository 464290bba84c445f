"""Whose a text is. What any cache keeps of a text serves only requests that have the same owner."""

import hashlib
from functools import cache
from typing import NamedTuple

NO_KEY = ""  # on a server that asks for none
_KEY_ROUNDS = 50_000


class Owner(NamedTuple):
    """It has digests and no secret, so it may be stored. Saved slots hold them, so neither may change."""

    key: str = NO_KEY  # from `key_digest`
    salt: str = ""  # from `salt_digest`


NOBODY = Owner()


@cache
def key_digest(key: bytes) -> str:
    """It is slow on purpose, so that a short key cannot be found from a file. Give it only valid keys."""
    return hashlib.pbkdf2_hmac("sha256", key, b"paceline.owner", _KEY_ROUNDS).hex()


def salt_digest(salt: str) -> str:
    return salt and hashlib.sha256(salt.encode(errors="surrogatepass")).hexdigest()
