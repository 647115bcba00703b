import numpy as np
import pytest

from cdmref.data.loading import read_data


@pytest.fixture
def write(tmp_path):
    def write(content, name="responses.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def q(write):
    return write("item,add,take away\nz,1,0\na,0,1\n8a,1,1\n", "clean q.csv")


@pytest.fixture
def check(q):
    """Assert that a source holds the four people whom these tests write in many ways."""

    def check(source, q=q, **options):
        data, _ = read_data(source, q, **options)
        expected = [[1, 0, 1], [0, np.nan, 0], [1, 1, np.nan], [np.nan, 0, 1]]
        np.testing.assert_array_equal(data.to_frame(), expected)
        return data

    return check
