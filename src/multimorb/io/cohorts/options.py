"""The options that `read_cohort` passes to the reader of each format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from multimorb.io.cohorts.sex import SexCoding

if TYPE_CHECKING:
    from multimorb.io.cohorts.vocabulary import Vocabulary


@dataclass(frozen=True)
class CohortOptions:
    """Validated options of `read_cohort`.

    Attributes
    ----------
    end_day
        The administrative end of follow-up in days since 1970-01-01, or NaN if there is none.
    records_start_day
        The start of the records in days since 1970-01-01; minus infinity if they begin at birth; or
        NaN if it is to be inferred.
    ignored_fields
        The fields that `columns` maps to None.
    is_age_at_end
        Whether the format guarantees that Age is at the end of follow-up, and not at recruitment.
    washout, date_order, covariates, diseases, code_system
        The arguments of `read_cohort` with these names.
    sex_coding
        The coding of sex that the user specified.
    format_sex_coding
        The coding of sex that the file's format defines.
    vocabulary
        The OMOP vocabulary, if `map` is its directory.
    """

    end_day: float = np.nan
    records_start_day: float = np.nan
    ignored_fields: frozenset[str] = frozenset()
    is_age_at_end: bool = False
    washout: float | None = None
    date_order: str | None = None
    covariates: Sequence[str] = ()
    diseases: Sequence[str] = ()
    code_system: str | None = None
    sex_coding: SexCoding | None = None
    format_sex_coding: SexCoding | None = None
    vocabulary: "Vocabulary | None" = None
