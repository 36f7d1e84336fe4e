"""Reading cluster assignments."""

import pytest

import multimorb as mm


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("snp,group\nrs1,1\n", "snp and cluster"),
        ("snp,cluster\nrs1,1.5\n", "line 2: .*integer cluster label"),
        ("snp,cluster\nrs1,1\nRS1,2\n", "in two clusters"),
    ],
)
def test_invalid_table_raises(tmp_path, text, message):
    path = tmp_path / "assignments.csv"
    path.write_text(text)
    with pytest.raises(mm.InputError, match=message):
        mm.read_clusters(path)
