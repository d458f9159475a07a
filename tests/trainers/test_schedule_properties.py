import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sweeps.trainers.group import Group
from sweeps.trainers.schedule import Schedule
from sweeps.trainers.settings import TrainSettings


@given(st.integers(1, 3000), st.integers(1, 70), st.integers(0, 99))
def test_each_epoch_visits_every_window_once_in_a_new_order(windows, size, seed):
    schedule = Schedule(TrainSettings(epochs=2, batch_size=size), windows, seed)
    first, second = np.split(np.concatenate([schedule.batch(step + 1) for step in range(schedule.steps)]), 2)
    assert sorted(first) == sorted(second) == list(range(windows))
    assert windows < 50 or abs(np.corrcoef(first, second)[0, 1]) < 0.6


@given(st.integers(1, 100), st.integers(1, 9))
def test_the_ranks_shares_make_up_the_batch(rows, ranks):
    shares = [Group(rank, ranks).share(rows) for rank in range(ranks)]
    assert [row for share in shares for row in share] == list(range(rows))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
