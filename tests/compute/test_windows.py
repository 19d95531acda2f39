import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from espresso_ext.compute.windows import cut


@given(st.lists(st.integers(0, 300), min_size=1, max_size=6), st.integers(1, 5), st.integers(2, 4), st.integers(0, 200))
def test_windows_give_exactly_the_outputs_of_the_whole(sizes, hop, context, whole):
    def frames(values):
        """Each needs a little more than a hop, as in wav2vec 2.0."""
        return [values[i] + values[i + hop] for i in range(0, len(values) - hop, hop)]

    values = np.arange(sum(sizes))
    windows = list(cut(np.split(values, np.cumsum(sizes)[:-1]), hop, 12, context, whole))
    assert [frame for window in windows for frame in frames(window.values)[window.keep]] == frames(values)
    assert len(windows) == 1 if len(values) <= whole else max(len(each.values) for each in windows) <= 12 * hop
