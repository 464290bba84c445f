"""Detecting hangs and choosing fallbacks, with no process and no clock."""

from types import SimpleNamespace

import pytest

from paceline.cli.parser import parse
from paceline.core.pulse import Beat, Pulse, Stage
from paceline.core.settings import Deadlines, Settings, with_values
from paceline.front.supervisor.fallbacks import next_fallback
from paceline.front.supervisor.watchdog import MARGIN, Activity, HangDetector
from paceline.worker.engine.heartbeat import Heartbeat


@pytest.mark.parametrize(
    ("deadlines", "stage", "expected_s", "state", "seconds"),
    [
        (Deadlines(), Stage.VERIFY, 0.01, "computing", 10),
        (Deadlines(), Stage.VERIFY, 0.01, "waiting", 10),
        (Deadlines(), Stage.PREFILL, 30, "computing", 600),
        (Deadlines(), Stage.PREFILL, 30, "waiting", 600),
        (Deadlines(), Stage.PREFILL, 30, "stopped", 3),
        (Deadlines(), Stage.LOAD, 0, "computing", None),
        (Deadlines(), Stage.LOAD, 0, "waiting", 60),
        (Deadlines(), Stage.IDLE, 0, "stopped", 3),
        (Deadlines(draft_ms=500), Stage.DRAFT, 9, "computing", 0.5),
        (Deadlines(load_ms=90_000), Stage.LOAD, 0, "computing", 90),
        (Deadlines(seconds=0), Stage.VERIFY, 1, "stopped", None),
    ],
)
def test_how_long_a_silent_worker_has(deadlines, stage, expected_s, state, seconds):
    detector = HangDetector(deadlines)
    activity = (Activity(state == "stopped", tick * (state == "computing")) for tick in range(2000))
    ticks = (
        tick
        for tick, one in enumerate(activity)
        if detector.judge(Beat(1, stage, expected_s), one, detector.tick_s)
    )
    assert next((tick * detector.tick_s for tick in ticks), None) == seconds


def test_any_beat_starts_the_clock_again():
    detector = HangDetector(Deadlines())
    assert not any(
        detector.judge(Beat(tick // 15, Stage.VERIFY, 0), Activity(False, 0), 0.5) for tick in range(999)
    )


def test_unseen_work_is_given_a_few_times_its_proportion():
    heartbeat = Heartbeat(pulse := Pulse(), one_row_s=0.5)

    def expected(work):
        heartbeat.begin(Stage.PREFILL, work)
        return pulse.latest().expected_s

    assert MARGIN * expected(512) == 2.5 * 512 * 0.5
    for seconds in (9, 1):
        expected(512)
        heartbeat.end(seconds)
    assert [expected(work) for work in (1, 600, 2048, 8192)] == pytest.approx([0.5, 9, 9, 18], rel=0.02)


def seconds_allowed(beat):
    detector = HangDetector(Deadlines())
    ticks = (tick for tick in range(2000) if detector.judge(beat, Activity(False, tick), detector.tick_s))
    return next(ticks) * detector.tick_s


def test_a_shaders_compilation_and_a_large_copy_get_time():
    heartbeat = Heartbeat(pulse := Pulse(), one_row_s=0.01)
    heartbeat.begin(Stage.DRAFT, 4)
    heartbeat.for_a_compiler()
    assert seconds_allowed(pulse.latest()) == 130
    heartbeat.end(30)
    heartbeat.begin(Stage.PREFILL, 4)
    assert seconds_allowed(pulse.latest()) == 600  # The pass itself may be that slow.
    heartbeat.end(0.01)
    heartbeat.begin(Stage.PREFILL, 4)
    heartbeat.for_a_compiler()
    heartbeat.end(30)
    heartbeat.begin(Stage.PREFILL, 4)
    assert seconds_allowed(pulse.latest()) == 10
    heartbeat.for_a_copy(8 * 10**9)
    assert seconds_allowed(pulse.latest()) == pytest.approx(160, abs=1)


@pytest.mark.parametrize(("deadlines", "is_late"), [(Deadlines(), False), (Deadlines(prefill_ms=9000), True)])
def test_a_pass_that_reads_its_weights_from_a_disk_is_making_progress(deadlines, is_late):
    detector, beat = HangDetector(deadlines), Beat(1, Stage.PREFILL, 0.01)
    assert any(detector.judge(beat, Activity(False, 0, tick), 0.5) for tick in range(999)) == is_late


SHORTER, SMALLER = "--spec-draft-n-max 2 --spec-draft-p-min 0.9", "--batch-size 128"
ON_HOST = "--no-backend-sampling --no-spec-draft-backend-sampling"
ALONE, PLAIN, LAST = "--no-cont-batching", "--spec-type none", [ON_HOST, "-ctv q8_0", "--kernels ggml"]


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (Stage.VERIFY, [SHORTER, SMALLER, ALONE, PLAIN, *LAST]),
        (Stage.DRAFT, [SHORTER, PLAIN, SMALLER, ALONE, *LAST]),
        (Stage.PREFILL, [SMALLER, ALONE, PLAIN, *LAST]),
        (Stage.LOAD, [PLAIN, SMALLER, *LAST]),
    ],
)
def test_the_stage_that_failed_chooses_the_fallbacks(stage, expected):
    settings, taken = with_values(Settings(), {"context.value_type": "q4_0"}), []
    while fallback := next_fallback(
        settings,
        SimpleNamespace(
            max_draft_length=15, n_slots=4, kernels="avx2", memory={"CPU": {}, "CUDA0": {}}, media_kinds=()
        ),
        stage,
    ):
        settings = fallback.settings
        taken.append(fallback.flags)
    assert taken == expected
    assert parse(["-ctv", "q4_0", *" ".join(taken).split()]) == settings
