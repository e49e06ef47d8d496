import numpy as np

from edgekit.faults.frames import freeze, lag

RUN = np.arange(5)


def test_whole_frames():
    assert lag(RUN, 2).tolist() == [0, 0, 0, 1, 2]
    assert freeze(RUN, 1, 4).tolist() == [0, 1, 1, 1, 4]
