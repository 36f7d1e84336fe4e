"""The lazily imported public names."""

import pytest

import multimorb as mm

PACKAGES = [mm, mm.biology, mm.cohort, mm.genetics, mm.mr, mm.numerics, mm.trajectories]


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_every_public_name_can_be_imported(package):
    assert all(getattr(package, name) is not None for name in package.__all__)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="unknown_name"):
        _ = mm.unknown_name
