"""Inference of the genome build from stated metadata, or from the range of positions."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.variants import CHROMOSOMES, GenomeBuild, parse_build_name

_AUTOSOMES = CHROMOSOMES[:22]
#: The lengths of chromosomes 1 to 22 in megabases, rounded up.
_CHROMOSOME_LENGTHS_MB = {
    "GRCh36": (
        247.3, 243.0, 199.6, 191.3, 180.9, 170.9, 158.9, 146.3, 140.3, 135.4, 134.5,
        132.4, 114.2, 106.4, 100.4, 88.9, 78.8, 76.2, 63.9, 62.5, 47.0, 49.7,
    ),
    "GRCh37": (
        249.3, 243.2, 198.1, 191.2, 181.0, 171.2, 159.2, 146.4, 141.3, 135.6, 135.1,
        133.9, 115.2, 107.4, 102.6, 90.4, 81.2, 78.1, 59.2, 63.1, 48.2, 51.4,
    ),
    "GRCh38": (
        249.0, 242.2, 198.3, 190.3, 181.6, 170.9, 159.4, 145.2, 138.4, 133.8, 135.1,
        133.3, 114.4, 107.1, 102.0, 90.4, 83.3, 80.4, 58.7, 64.5, 46.8, 50.9,
    ),
}  # fmt: skip
#: The start of the sequence on the acrocentric chromosomes, whose short arms are not assembled.
_SEQUENCE_STARTS_MB = {
    "GRCh36": {"13": 17.9, "14": 18.0, "15": 18.2, "21": 9.7, "22": 14.4},
    "GRCh37": {"13": 19.0, "14": 19.0, "15": 20.0, "21": 9.4, "22": 16.0},
    "GRCh38": {"13": 16.0, "14": 16.0, "15": 17.0, "21": 5.0, "22": 10.5},
}
#: The window around a gene may extend beyond either end of the sequence.
_TOLERANCE_MB = 0.05


@dataclass(frozen=True)
class BuildCandidates:
    """The genome builds that are compatible with one input.

    Attributes
    ----------
    source_name
        Name of the input in messages.
    builds
        Names of the compatible builds.
    evidence
        The source of that information, as a phrase for messages.
    """

    source_name: str
    builds: frozenset[str]
    evidence: str

    @classmethod
    def from_positions(
        cls,
        source_name: str,
        tables: Iterable[pl.DataFrame],
        stated_build: GenomeBuild | None = None,
    ) -> Self:
        """Use a declared `stated_build`, or else the builds whose chromosomes span all positions.

        `tables` have the columns `chrom` and `pos`. If no build is compatible, as with a simulated
        genome, every build remains a candidate.
        """
        if stated_build and stated_build.is_declared:
            return cls(source_name, frozenset([stated_build.name]), stated_build.evidence)
        position_ranges = [
            (chrom, low, high)
            for table in tables
            for chrom, low, high in compute_position_ranges(table).drop_nulls().iter_rows()
            if low > 0
        ]
        builds = frozenset(
            build
            for build in _CHROMOSOME_LENGTHS_MB
            if all(_is_within_chromosome(build, *bounds) for bounds in position_ranges)
        )
        if not builds:
            builds = frozenset(_CHROMOSOME_LENGTHS_MB)
        return cls(source_name, builds, "from the range of its positions")

    @property
    def build(self) -> GenomeBuild | None:
        """The build, if there is exactly one candidate."""
        if len(self.builds) != 1:
            return None
        (name,) = self.builds
        return GenomeBuild(name, self.evidence, is_declared=True)

    def __str__(self) -> str:
        names = format_list(sorted(self.builds), conjunction="or")
        return f"{self.source_name} is on {names} ({self.evidence})"


def compute_position_ranges(positions: pl.DataFrame) -> pl.DataFrame:
    """Return the minimum (`low`) and maximum (`high`) of `pos` for each `chrom`."""
    return positions.group_by("chrom").agg(low=pl.min("pos"), high=pl.max("pos"))


def find_stated_build(file_name: str, header: str = "") -> GenomeBuild | None:
    """Return the build that `header` mentions, or else the build that `file_name` mentions."""
    for text, evidence in ((header, "from its header"), (file_name, "from its name")):
        if name := parse_build_name(text.upper().replace("NCBI", " b")):
            return GenomeBuild(name, evidence, is_declared=True)
    return None


def check_same_build(*inputs: BuildCandidates | None) -> str | None:
    """Raise `InputError` if two inputs share no candidate build, and otherwise return the build.

    The result is None unless at least one input has exactly one candidate.
    """
    candidate_sets = [candidates for candidates in inputs if candidates is not None]
    for first, second in combinations(candidate_sets, 2):
        if first.builds.isdisjoint(second.builds):
            raise InputError(
                f"The genome builds are mixed: {first}, but {second}. Positions are not lifted "
                "over, so all files must use the same build."
            )
    return next((candidates.build.name for candidates in candidate_sets if candidates.build), None)


def _is_within_chromosome(build: str, chrom: str, low: int, high: int) -> bool:
    """Return whether `low` to `high` lies within `chrom` in `build`. Only autosomes are tested."""
    if chrom not in _AUTOSOMES:
        return True
    start_mb = _SEQUENCE_STARTS_MB[build].get(chrom, 0)
    end_mb = _CHROMOSOME_LENGTHS_MB[build][int(chrom) - 1]
    return start_mb - _TOLERANCE_MB <= low / 1e6 and high / 1e6 <= end_mb + _TOLERANCE_MB
