import pytest
from support.servers import serving


@pytest.fixture(scope="session")
def server(models):
    """A server with two slots of 512 tokens. Tests must leave it idle."""
    flags = ("-m", models["quantised"], "-a", "tiny", "-c", 1024, "-np", 2, "--metrics", "--spec-draft-fixed")
    with serving(*flags, "--temp", 0, "--ignore-eos") as served:
        yield served
