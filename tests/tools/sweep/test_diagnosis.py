"""The diagnosis, fed figures that users have reported (llama.cpp issues 23658 and 27544) and pure noise."""

import math
import random

import pytest

from paceline.tools.sweep.findings import cliffs, findings, recommendations
from paceline.tools.sweep.rows import Status, rows_of
from paceline.tools.sweep.trial import Setting, Trial

# The size, tokens a second without drafting and with it, and per cent accepted.
BY_CONTEXT = [
    (4096, 103.5, 163.9, 55), (8192, 101.3, 159.9, 55), (10240, 66.0, 69.3, 7), (11776, 76.6, 76.9, 0.6),
    (12000, 33.5, 30.4, 0), (12032, 76.5, 79.9, 6), (12288, 74.2, 155.5, 78), (12544, 75.3, 82.6, 13),
    (12800, 97.1, 123.6, 32), (13312, 76.5, 85.3, 15), (14336, 73.2, 75.3, 4), (17024, 28.6, 25.2, 0),
    (17280, 69.2, 79.3, 19), (18432, 90.5, 152.1, 61),
]  # fmt: skip
MOE_BY_DEPTH = [
    (2000, 140.0, 166.8, 64.0), (63000, 114.5, 139.4, 61.8), (126000, 96.9, 121.5, 62.5),
    (189000, 84.1, 106.2, 61.3), (247000, 74.9, 97.0, 62.0),
]  # fmt: skip
DENSE_BY_DEPTH = [
    (2000, 37.7, 47.0, 57.8), (58000, 26.1, 34.2, 52.3), (115000, 20.1, 28.1, 52.3),
    (173000, 16.3, 23.1, 50.3), (226000, 13.8, 20.4, 51.3),
]  # fmt: skip


def trial(setting, tps, percent=50, repeat=0):
    drafts = {"n_drafted": 1000, "n_accepted": round(10 * percent)} if setting.n_max else {}
    return Trial(setting, repeat, tps=tps, **drafts)


def rows_by(name, table):
    return rows_of(
        trial(Setting(n_max=n_max, **{name: value}), tps, percent)
        for value, *speeds, percent in table
        for n_max, tps in zip((0, 2), speeds, strict=True)
    )


def test_context_sizes():
    rows = rows_by("ctx_size", BY_CONTEXT)
    collapsed = [row.setting.ctx_size for row in rows if row.status is Status.COLLAPSED]
    assert collapsed == [size for size, *_, percent in BY_CONTEXT if percent < 50]
    assert {12000, 17024} <= {row.setting.ctx_size for row in rows if row.status is Status.UNSTABLE}
    said = " ".join(findings(rows, [], []))
    assert "baseline is itself unstable, at 29 to 104 t/s" in said
    assert "no support for a period of 2048" in said


@pytest.mark.parametrize(
    "speeds", [(14.96, 45.89, 61.72, 40.83, 50.08, 60.27), (28.18, 64.75, 78.23, 28.37, 36.65, 46.65)]
)
def test_the_width_curve(speeds):
    points = zip((1, 4, 8, 9, 12, 16), speeds, strict=True)
    assert cliffs(rows_of([trial(Setting(width, check="curve"), tps) for width, tps in points], "curve")) == [
        8
    ]


@pytest.mark.parametrize(
    ("speeds", "best"),
    [
        ({1: (14.91, 20.41, 25.27), 4: (42.02, 38.62, 30.38)}, {1: 3, 4: 0}),
        ({1: (27.91, 33.27, 30.38), 4: (54.69, 48.61, 22.01)}, {1: 1, 4: 0}),
        ({4: (84.37, 92.15, 115.52)}, {4: 3}),
    ],
    ids=["dense", "MoE", "Gemma"],
)
def test_streams(speeds, best):
    rows = rows_of(
        trial(Setting(n, k), tps) for n in speeds for k, tps in zip((0, 1, 3), speeds[n], strict=True)
    )
    assert {setting.streams: setting.n_max for setting, _ in recommendations(rows, str)} == best


@pytest.mark.parametrize("table", [MOE_BY_DEPTH, DENSE_BY_DEPTH])
def test_depths(table):
    (said,) = findings(rows_by("depth", table), [], [])
    assert "acceptance is level" in said
    assert "the gain grows" in said


def statuses(gain, noise, n_repeats):
    chance = random.Random(0)
    for _ in range(300):
        speeds = (
            (n_max, repeat, gain**n_max * math.exp(chance.gauss(0, noise)))
            for n_max in (0, 1)
            for repeat in range(n_repeats)
        )
        yield rows_of(trial(Setting(n_max=n_max), tps, repeat=repeat) for n_max, repeat, tps in speeds)[
            1
        ].status


@pytest.mark.parametrize("n_repeats", [2, 3, 5, 12])
@pytest.mark.parametrize("noise", [0.005, 0.03, 0.08])
def test_a_setting_compared_with_itself_is_within_noise(noise, n_repeats):
    assert list(statuses(1, noise, n_repeats)).count(Status.NOISE) >= 270


@pytest.mark.parametrize(("gain", "status"), [(1.2, Status.OK), (0.8, Status.SLOWER)])
def test_a_real_difference_is_not(gain, status):
    assert list(statuses(gain, 0.03, 5)).count(status) >= 290


def two_repeats(*ratios):
    return rows_of(
        trial(Setting(n_max=n_max), 40 * ratio**n_max, repeat=repeat)
        for n_max in (0, 1)
        for repeat, ratio in enumerate(ratios)
    )


def test_two_repeats_can_show_a_large_loss():
    assert findings(two_repeats(0.62, 0.72), [], []) == ["Drafting loses in 1 of 1 settings, at 0.67x."]


@pytest.mark.parametrize(
    ("ratios", "why"),
    [
        ((1.5, 1.7), "1.60x"),
        ((1.1, 1.34), "1.22x, which more --repeats would settle"),
        ((1.01, 1.09), "no draft clearly pays"),
    ],
)
def test_a_recommendation_says_how_sure_it_is(ratios, why):
    ((_, said),) = recommendations(two_repeats(*ratios), lambda setting: "FLAGS")
    assert said.endswith(f"FLAGS ({why})")


def test_a_gain_within_the_noise_is_inconclusive_and_does_not_turn_drafting_off():
    ((_, said),) = recommendations(two_repeats(0.95, 1.6), lambda setting: f"n-max {setting.n_max}")
    assert "inconclusive" in said
    assert "n-max 0" not in said


def test_a_speed_up_below_one_is_called_a_loss():
    said = findings(rows_by("depth", [(500, 33, 19, 35), (2000, 16, 12, 35)]), [], [])
    assert "the loss shrinks (0.58x, then 0.75x)" in said[-1]
