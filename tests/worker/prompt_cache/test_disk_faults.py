"""The disk's limits, and that whatever is wrong with it costs only time."""

import errno
import os
import shutil
import stat
import threading
import time
from types import SimpleNamespace

import pytest
from support.conversations import answer_once, keeping, kept, n_bytes_kept, n_cached, settle
from support.engines import ids, prompt, request
from support.routers import endless_model
from support.servers import eventually

from paceline.tools.cache import cache
from paceline.worker.engine import restores
from paceline.worker.prompt_cache.disk import files
from paceline.worker.prompt_cache.prefix import MARGIN

pytestmark = pytest.mark.usefixtures("conversations")

ASKED = request(prompt(0, 700))
GIB = 2**30


def age(days):
    for path in kept():
        os.utime(path, (then := path.stat().st_mtime - days * 24 * 3600, then))


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 0x40]) + content[at + 1 :]


DAMAGE = {
    "a bit": lambda content: flip(content, len(content) - 9),
    "the count": lambda content: flip(content, 14),
    "the keys": lambda content: flip(content, 100),
    "cut short": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "zeros": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_only_time_and_is_written_anew(models, damage):
    model = models["hybrid"]
    expected = answer_once(model, ASKED)
    for pattern, n_left in [("*.ending", 696), ("696-*", 0), ("512-*", 0), ("*", 0)]:
        assert kept(pattern)
        for path in kept(pattern):
            path.write_bytes(DAMAGE[damage](path.read_bytes()))
        again = answer_once(model, ASKED)
        assert (n_cached(again), ids(again)) == (n_left, ids(expected))
    assert n_cached(answer_once(model, ASKED)) == 700 - MARGIN


def test_the_sound_start_of_a_text_is_used_and_a_file_under_another_name_is_not(models):
    expected = answer_once(models["headless"], ASKED)
    shutil.copy(*kept("256-*"), *kept("512-*"))
    again = answer_once(models["headless"], ASKED)
    assert (n_cached(again), ids(again)) == (256, ids(expected))


def test_files_that_go_after_a_request_has_looked_cost_only_time(models, conversations):
    expected = answer_once(models["hybrid"], ASKED)
    with keeping(models["hybrid"]) as engine:
        ticket = engine.submit(ASKED)
        shutil.rmtree(conversations)
        engine.finish()
    assert (n_cached(ticket), ids(ticket)) == (0, ids(expected))
    assert n_cached(answer_once(models["hybrid"], ASKED)) == 700 - MARGIN


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EIO])
def test_a_disk_that_takes_nothing_still_gives_and_is_complained_of_once(models, monkeypatch, caplog, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    expected, before = answer_once(models["headless"], ASKED), kept()
    with keeping(models["headless"]) as engine:
        monkeypatch.setattr(os, "replace", refuse)
        monkeypatch.setattr("pathlib.Path.replace", refuse)
        again = engine.answer(ASKED)
        for seed in (1, 2):
            engine.answer(request(prompt(seed, 300)))
    assert (n_cached(again), ids(again), kept()) == (699, ids(expected), before)
    assert caplog.text.count(os.strerror(code)) == 1


def test_a_folder_that_cannot_be_made_costs_nothing(models, conversations, caplog):
    conversations.write_text("mine")
    assert len(ids(answer_once(models["headless"], ASKED))) == 40
    assert conversations.read_text() == "mine" and "Not all conversations can be kept" in caplog.text


def test_a_read_that_hangs_is_given_up_and_holds_up_no_other_request(models, monkeypatch):
    expected, may_go_on = answer_once(models["headless"], ASKED), threading.Event()
    with keeping(models["headless"]) as engine:
        read = files.read
        monkeypatch.setattr(files, "read", lambda *given: may_go_on.wait(60) and read(*given))
        held, other = engine.submit(ASKED), engine.submit(request(prompt(1, 20)))
        while not other.outcome:
            engine.step()
        assert not held.admission
        monkeypatch.setattr(restores, "perf_counter", lambda: time.perf_counter() + 1e4)
        engine.finish()
        may_go_on.set()
    assert (n_cached(held), ids(held)) == (0, ids(expected))


def test_only_their_owner_can_read_the_files(models, conversations):
    mask = os.umask(0)
    try:
        answer_once(models["hybrid"], ASKED)
    finally:
        os.umask(mask)
    modes = {
        (path.is_dir(), stat.S_IMODE(path.stat().st_mode))
        for path in [conversations, *conversations.rglob("*")]
    }
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_link_in_place_of_a_folder_is_neither_read_nor_written(models, conversations, tmp_path):
    answer_once(models["headless"], ASKED)
    (folder,) = conversations.iterdir()
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    before = kept()
    assert n_cached(answer_once(models["headless"], request(prompt(0, 900)))) == 0 and kept() == before


def test_the_conversation_that_was_used_longest_ago_goes_first(models):
    model, asked = models["hybrid"], [request(prompt(seed, 700)) for seed in range(12)]
    with keeping(model, disk_mib=3, cache_ram_mib=0) as engine:
        for one in asked[1:]:
            for turn in (one, asked[0]):
                engine.answer(turn)
                settle(engine)
                assert n_bytes_kept() <= 3 * 2**20
    assert [n_cached(answer_once(model, asked[index])) for index in (0, -1, 1)] == [696, 696, 0]


def test_a_conversation_that_is_too_large_keeps_its_start(tmp_path):
    model, asked = endless_model(tmp_path / "tiny.gguf"), request(prompt(0, 6000))
    settings = {"disk_mib": 1, "context_size": 8192, "checkpoint_min_step": 1024}
    answer_once(model, asked, **settings)
    assert 1000 < n_cached(answer_once(model, asked, **settings)) < 6000 - 256
    assert n_bytes_kept() <= 2**20


def test_a_nearly_full_disk_is_spared(models, monkeypatch):
    def leave_free(n_bytes):
        usage = lambda _: SimpleNamespace(total=100 * GIB, free=n_bytes - n_bytes_kept())  # noqa: E731
        monkeypatch.setattr(shutil, "disk_usage", usage)

    leave_free(2 * GIB + 2 * 2**20)
    with keeping(models["headless"]) as engine:
        for seed in range(6):
            engine.answer(request(prompt(seed, 700)))
    assert 2**19 < n_bytes_kept() <= 2**20
    leave_free(2 * GIB)
    answer_once(models["headless"], ASKED)
    assert not kept()


def test_a_conversation_expires_a_week_after_its_last_use(models, conversations):
    for seed in (1, 0):
        answer_once(models["hybrid"], request(prompt(seed, 700)))
    n_files = len(kept())
    age(days=6)
    assert n_cached(answer_once(models["hybrid"], ASKED))
    age(days=2)
    with keeping(models["headless"]):
        eventually(lambda: len(kept()) == n_files // 2)
    assert n_cached(answer_once(models["hybrid"], ASKED)) == 700 - MARGIN
    with keeping(models["headless"], disk_days=0):
        eventually(lambda: not any(conversations.iterdir()))


def test_servers_share_a_folder_and_its_budget(models):
    model = models["hybrid"]
    with keeping(model, disk_mib=2) as one, keeping(model, disk_mib=2) as two:
        with keeping(models["headless"], disk_mib=2) as other:
            for seed in range(1, 6):
                for engine in (one, two, other):
                    engine.answer(request(prompt(seed, 700)))
                    engine.engine.pool.backups.finish(0.002)
        settle(two)
        expected = one.answer(ASKED)
        settle(one)
        again = two.answer(ASKED)
    assert (n_cached(again), ids(again)) == (700 - MARGIN, ids(expected))
    assert n_bytes_kept() <= 2 * 2**20


def test_what_a_killed_writer_left_is_removed(models):
    answer_once(models["headless"], ASKED)
    (block,) = kept("512-*")
    block.rename(block.with_suffix(".unfinished"))
    assert n_cached(answer_once(models["headless"], ASKED)) == 256
    assert block.exists() and not kept("*.unfinished")


def test_the_cache_command_lists_and_prunes_them_and_no_other_file(models, conversations, capsys):
    answer_once(models["hybrid"], ASKED)
    (folder,) = conversations.iterdir()
    mine = [folder / "notes.cells", conversations / "notes"]
    for path in mine:
        path.write_text("mine")
    cache(["prune"])
    cache(["list", "conversations"])
    assert f"conversations  {folder}: one owner's, with tiny.gguf" in capsys.readouterr().out
    cache(["prune", "conversations"])
    assert [path for path in sorted(conversations.rglob("*")) if path.is_file()] == sorted(mine)
    with keeping(models["hybrid"], disk_days=0) as engine:
        assert n_cached(engine.answer(ASKED)) == 0
    assert all(path.exists() for path in mine)
