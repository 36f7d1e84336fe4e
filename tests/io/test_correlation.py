"""Reading a matrix of correlations between traits."""

import re

import pytest
from numpy.testing import assert_array_equal

import multimorb as mm


def read_submatrix(directory, text):
    """Read the correlations of a, b and c from `text`, in which "/" separates the lines."""
    path = directory / "correlation.csv"
    path.write_text(text.replace("/", "\n"))
    return mm.read_correlation(path, ["x", "a", "b", "c"]).get_submatrix(["a", "b", "c"])


@pytest.mark.parametrize(
    "text",
    [
        "trait,a,b,c/a,1,0.1,0.2/b,0.1,1,0.3/c,0.2,0.3,1",
        "a,b,c/1,0.1,0.2/0.1,1,0.3/0.2,0.3,1",
        "a b c/a 1 0.1 0.2/b 0.1 1 0.3/c 0.2 0.3 1",
        ";C;A;B/b;0,3;0,1;1/a;0,2;1;0,1/c;1;0,2;0,3",
        "Correlations/,a,b,c/a,1,,/b,0.1,1,/c,0.2,0.3,1",
        "a,b,c,name/1,0.1,0.2,a/0.1,1,0.3,b/0.2,0.3,1,c",
        "z,a,b,c/1,0,0,0/0,1,0.1,0.2/0,0.1,1,0.3/0,0.2,0.3,1",
    ],
)
def test_layouts_give_the_same_matrix(tmp_path, text):
    expected = [[1, 0.1, 0.2], [0.1, 1, 0.3], [0.2, 0.3, 1]]
    assert_array_equal(read_submatrix(tmp_path, text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c/2,0,0/0,1,0/0,0,1", "row a, column a is 2, but the diagonal must be 1"),
        (
            "a,b,c/1,1.5,0/1.5,1,0/0,0,1",
            "row a, column b is 1.5, but a correlation must be between",
        ),
        ("a,b,c/1,0,0/0,1,0.4/0,0.2,1", "row b, column c is 0.4, but the matrix must be symmetric"),
        ("a,b,c/1,0.9,0.9/0.9,1,-0.9/0.9,-0.9,1", "not positive definite: row c"),
        ("a,b,c/1,,0/,1,0/0,0,1", "row a, column b is nan, but every entry needs a value"),
        ("a,b,c/1,0,0/0,1,0", "it is 2 rows by 3 columns"),
        (",a,b,c/a,1,0,0/b,0,1,0/d,0,0,1", "needs one row and column for c"),
        ("a,b/1,0/0,1", "no trait of the correlation matrix named 'c'"),
        ("1,0/0,1", "needs a header naming the traits"),
    ],
)
def test_invalid_matrix_raises(tmp_path, text, message):
    with pytest.raises(mm.InputError, match=re.escape(message)):
        read_submatrix(tmp_path, text)
