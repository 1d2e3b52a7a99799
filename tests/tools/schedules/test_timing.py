import time
from datetime import datetime
from itertools import islice

import pytest

from desktop.tools.schedules import timing


@pytest.fixture(autouse=True)
def set_time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    yield lambda name: monkeypatch.setenv("TZ", name)
    monkeypatch.delenv("TZ")
    time.tzset()


def list_run_times(when, after, count=3):
    timestamps = islice(timing.iter_run_times(when, datetime.fromisoformat(after).timestamp()), count)
    return [time.strftime("%d %H:%M %z", time.localtime(timestamp)) for timestamp in timestamps]


def test_local_run_time_is_constant_across_daylight_saving():
    assert list_run_times("0 8 * * 1-5", "2027-03-25T09:00+01:00", 2) == ["26 08:00 +0100", "29 08:00 +0200"]


def test_a_skipped_time_runs_once_an_hour_late():
    assert list_run_times("30 2 * * *", "2027-03-27T12:00+01:00", 2) == ["28 03:30 +0200", "29 02:30 +0200"]
    assert list_run_times("30 * * * *", "2027-03-28T01:00+01:00") == [
        "28 01:30 +0100",
        "28 03:30 +0200",
        "28 04:30 +0200",
    ]


@pytest.mark.parametrize("last_run_at", ["2027-10-31T02:30:01+02:00", "2027-10-31T02:10+01:00"])
def test_a_repeated_time_runs_once(last_run_at):
    assert list_run_times("30 2 * * *", last_run_at, 1) == ["01 02:30 +0100"]


def test_a_schedule_follows_the_time_zone(set_time_zone):
    set_time_zone("JST-9")
    assert list_run_times("0 8 * * *", "2027-01-04T08:00+01:00", 1) == ["05 08:00 +0900"]


def test_a_single_date_runs_once():
    assert list_run_times("2027-06-01 09:15", "2027-01-01T00:00+00:00") == ["01 09:15 +0200"]
    assert list_run_times("2027-06-01 09:15", "2027-06-01T09:15+02:00") == []
