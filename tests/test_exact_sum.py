import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gpu_sfinch.core.exact_sum import expand_groups, sum_groups
from gpu_sfinch.core.metric import Points
from tests import oracle

# Powers of two, 53 bits apart and nearly, put sums exactly on rounding boundaries.
HALFWAY = [sign * 2.0**power for sign in (1, -1) for power in (0, -52, -53, -54, -106, -107, -300)]
VALUES = st.sampled_from([*HALFWAY, 0.0, -0.0]) | st.floats(-1e100, 1e100)


@given(
    arrays(
        float,
        st.tuples(st.integers(3, 40), st.sampled_from([1, 9])),
        elements=VALUES,
        fill=st.nothing(),
    )
)
def test_sums_are_fsum_bit_for_bit_however_they_are_split(values):
    labels, points = np.arange(len(values)) % 2, Points(values, cosine=False)
    expected = oracle.exact_sums(values, labels).tobytes()
    assert sum_groups(points, labels).tobytes() == expected
    terms, owners = expand_groups(points, np.arange(len(values)) % 4)
    assert sum_groups(Points(terms, cosine=False), owners % 2).tobytes() == expected


def test_every_halfway_case():
    columns = np.array(np.meshgrid(*[HALFWAY] * 4)).reshape(4, -1)
    labels = np.zeros(4, int)
    found = sum_groups(Points(np.ascontiguousarray(columns), cosine=False), labels)
    assert found.tobytes() == oracle.exact_sums(columns, labels).tobytes()


def test_the_widest_span_of_magnitudes():
    values = np.ldexp(1.2345, np.arange(330, -1074, -1))[:, None]
    values = np.r_[values, -values[:-3]]
    labels = np.zeros(len(values), int)
    assert sum_groups(Points(values, cosine=False), labels) == oracle.exact_sums(values, labels) > 0
