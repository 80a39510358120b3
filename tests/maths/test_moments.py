import numpy as np

from lab.maths.moments import RunningMoments


def test_floats_one_at_a_time():
    moments = RunningMoments()
    moments.add_each([2.0, 4.0])
    moments.add_each([9.0])
    assert moments == RunningMoments(count=3, mean=5.0, squares=26.0)


def test_arrays_singly_and_in_batches():
    moments = RunningMoments(0, np.zeros(2), np.zeros(2))
    moments.add_batch(np.array([[2.0, 1.0], [4.0, 1.0]]))
    moments.add_each([np.array([9.0, 1.0])])
    assert (moments.count, moments.mean.tolist(), moments.squares.tolist()) == (3, [5, 1], [26, 0])
