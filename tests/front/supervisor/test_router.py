"""The router's choices, with workers that load at once and hold nothing."""

import asyncio
import random
from contextlib import asynccontextmanager, suppress

import pytest

from paceline.core.errors import ModelError, RequestError, UnavailableError
from paceline.core.settings import Routing, Settings, Source
from paceline.front.supervisor.instance import Status
from paceline.front.supervisor.listing import Listing
from paceline.front.supervisor.router import Router
from paceline.front.supervisor.supervisor import Supervisor


async def pause(turns=20):
    for _ in range(turns):
        await asyncio.sleep(0)


class Workers:
    """Fake workers, each of which takes a few turns of the event loop to load and to exit."""

    def __init__(self):
        self.alive, self.started, self.most, self.broken = [], [], 0, set()

    async def run(self, name, on_ready):
        self.alive.append(name)
        self.started.append(name)
        self.most = max(self.most, len(self.alive))
        try:
            await pause(3)
            if name in self.broken:
                raise ModelError("no memory")
            on_ready()
            await asyncio.Event().wait()
        finally:
            await pause(3)
            self.alive.remove(name)


@pytest.fixture
def workers(monkeypatch):
    workers = Workers()
    monkeypatch.setattr(
        Supervisor, "run", lambda self, on_ready: workers.run(self.settings.source.alias, on_ready)
    )
    return workers


def play(scenario, room, **routing):
    async def main():
        listings = [
            Listing(name, Settings(source=Source(alias=name), router=Routing(**routing))) for name in "abcd"
        ]
        router = Router(Settings(router=Routing(max_models=room)), lambda: listings)
        running = asyncio.create_task(router.run())
        await asyncio.wait_for(scenario(router), 10)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(main())


@asynccontextmanager
async def using(router, name, *, uses_model=True, loads=True):
    with (instance := router.find(name)).held(uses_model=uses_model):
        await router.prepare(instance, loads=loads, wakes=uses_model)
        yield instance


async def use(router, name, turns=0, **how):
    async with using(router, name, **how) as instance:
        await pause(turns)
        return instance.status


def test_the_least_recently_used_goes_and_looking_is_no_use(workers):
    async def scenario(router):
        for name in "aba":
            await use(router, name)
        await use(router, "b", uses_model=False)
        await use(router, "c")
        assert workers.alive == ["a", "c"]

    play(scenario, room=2)
    assert (workers.most, workers.alive) == (2, [])


def test_a_busy_model_stays_however_old(workers):
    async def scenario(router):
        async with using(router, "a"):
            for name in "bc":
                await use(router, name)
            assert workers.alive == ["a", "c"]

    play(scenario, room=2)


def test_requests_for_one_model_share_its_load_though_another_came_between(workers):
    async def scenario(router):
        async with using(router, "a"):
            waiting = [asyncio.create_task(use(router, name)) for name in "bcbd"]
            await pause()
            assert workers.started == ["a"]
        await asyncio.gather(*waiting)

    play(scenario, room=1)
    assert workers.started == list("abcd")


def test_no_limit_unloads_nothing_and_no_autoload_loads_nothing(workers):
    async def scenario(router):
        with pytest.raises(RequestError, match="not loaded"):
            await use(router, "a", loads=False)
        await router.load(router.find("a"))
        with pytest.raises(UnavailableError, match="Loading model"):
            await use(router, "a", loads=False)
        await asyncio.gather(*(use(router, name) for name in "abcd"))
        assert workers.alive == list("abcd")

    play(scenario, room=0)


def test_a_wake_that_fails_is_tried_again_by_the_next_request(workers):
    async def scenario(router):
        await use(router, "a")
        await pause()
        workers.broken.add("a")
        with pytest.raises(ModelError, match="no memory"):
            await use(router, "a", loads=False)
        assert await use(router, "a", uses_model=False, loads=False) is Status.SLEEPING
        workers.broken.clear()
        assert await use(router, "a", turns=20, loads=False) is Status.LOADED

    play(scenario, room=1, sleep_seconds=0)


@pytest.mark.parametrize("sleep_seconds", [None, 0])
@pytest.mark.parametrize("room", [1, 2])
def test_in_any_order_every_request_ends_and_the_limit_holds(workers, room, sleep_seconds):
    chance, statuses = random.Random(room), []
    workers.broken.add("d")

    async def client(router):
        for _ in range(40):
            name = chance.choice("abcd")
            request = asyncio.create_task(use(router, name, chance.randrange(8)))
            await pause(chance.randrange(12))
            if chance.random() < 0.2:
                request.cancel()
            with suppress(asyncio.CancelledError if request.cancelling() else ()):
                try:
                    statuses.append(await request)
                except ModelError:
                    assert name == "d"

    async def scenario(router):
        await asyncio.gather(*(client(router) for _ in range(6)))

    play(scenario, room, sleep_seconds=sleep_seconds)
    assert (workers.most, workers.alive) == (room, [])
    assert len(statuses) > 100
    assert set(statuses) == {Status.LOADED}


def test_clients_that_keep_a_model_busy_do_not_overtake_a_request_for_another(workers):
    async def scenario(router):
        served = []

        async def loop(pause_first):
            await pause(pause_first)
            while "b" not in served:
                await use(router, "a", turns=10)
                served.append("a")

        loops = asyncio.gather(loop(0), loop(5))
        await pause(100)
        n_before = len(served)
        await use(router, "b")
        served.append("b")
        await loops
        assert served.index("b") - n_before <= 2

    play(scenario, room=1)
    assert workers.started == list("aba")


def test_a_model_serves_again_if_the_request_that_needed_its_room_has_left(workers):
    async def scenario(router):
        async with using(router, "a"):
            other = asyncio.create_task(use(router, "b"))
            await pause()
            again = asyncio.create_task(use(router, "a"))
            await pause()
            assert not again.done()
            other.cancel()
            assert await again is Status.LOADED

    play(scenario, room=1)
    assert workers.started == ["a"]
