"""A BGEN file that is truncated, or that disagrees with its sample file, is rejected."""

import numpy as np
import pytest

import multimorb as mm
from tests.support.genotypes import write_bgen_file


@pytest.fixture
def bgen_path(tmp_path):
    return write_bgen_file(tmp_path / "g", np.ones((20, 9)))


def test_sample_file_of_wrong_length_is_rejected(bgen_path, tmp_path):
    sample_path = tmp_path / "short.sample"
    sample_path.write_text("ID\n0\na\nb\n")
    with pytest.raises(mm.InputError, match=r"has 9 (people|samples), but short\.sample lists 2"):
        mm.read_genotypes(bgen_path, sample=sample_path)


def test_truncated_file_is_rejected(bgen_path, tmp_path):
    truncated_path = tmp_path / "cut.bgen"
    truncated_path.write_bytes(bgen_path.read_bytes()[:-200])
    with pytest.raises(mm.InputError, match="truncated"):
        list(mm.read_genotypes(truncated_path).iter_variants())
