import numpy as np

from edgekit.faults.frames import drop, freeze, lag, tear

RUN = np.arange(5)


def test_whole_frames():
    assert lag(RUN, 2).tolist() == [0, 0, 0, 1, 2]
    assert freeze(RUN, 1, 4).tolist() == [0, 1, 1, 1, 4]
    assert drop(RUN, [1, 3]).tolist() == [0, 2, 4]


def test_a_tear_keeps_the_end_of_the_frame_before():
    frames = np.arange(8).reshape(2, 2, 2)
    assert tear(frames, 1, 3)[1].tolist() == [[4, 5], [6, 3]]
    assert frames[1, 1, 1] == 7
