"""The results of `summarise` and `fit` for the latent class model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.disclosure import MaskedCount
from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Result
from multimorb.data import icd10
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import LatentClassModel
from multimorb.data.latent_summary import MORTALITY_COLUMNS, N_ROUNDS, LatentSiteSummary
from multimorb.data.name_matching import normalise_code
from multimorb.trajectories._assign.class_tables import compute_cumulative_hazards
from multimorb.trajectories.latent.selection import ClassSearch
from multimorb.trajectories.latent.structure import Structure

_SEX_NAMES = ("unknown", "female", "male")
_COLUMN_FORMATS = {
    "n_diseases": ColumnFormat("Diseases"),
    "cluster": ColumnFormat("Class"),
    "classes": ColumnFormat("Classes"),
    "cells": ColumnFormat("Cells"),
    "n_smallest": ColumnFormat("Smallest cell"),
    "selected_k": ColumnFormat("Selected k"),
    "washout": ColumnFormat("Washout (years)", "g"),
    "proportion": ColumnFormat("Proportion", ".1%"),
    "burden": ColumnFormat("Burden", ".2f"),
    "held_out_log_likelihood": ColumnFormat("Held-out log likelihood", ".4f"),
    "gain": ColumnFormat("Gain", ".4f"),
}


@dataclass(frozen=True, repr=False, eq=False)
class LatentSummaryResult(Result):
    """A site's statistics for one round of the latent class model.

    Attributes
    ----------
    export : LatentSiteSummary
        The statistics, to be sent to the coordinator for `fit`.
    excluded_diseases : mapping of str to str
        The reason for which each other disease of the cohort is not in `export`.
    cohort : Cohort
        The site's records, for disclosure control. They are not saved.
    """

    export: LatentSiteSummary
    excluded_diseases: Mapping[str, str]
    cohort: Cohort

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = _COLUMN_FORMATS

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `overview`, `cells`, `mortality` and `excluded_diseases`."""
        mortality = pl.DataFrame(self.export.mortality, list(MORTALITY_COLUMNS), orient="row")
        excluded = {
            "disease": list(self.excluded_diseases),
            "reason": list(self.excluded_diseases.values()),
        }
        return {
            "overview": self.get_main_table(),
            "cells": self._build_cells_table(),
            "mortality": mortality.with_columns(
                pl.col("sex")
                .cast(int)
                .replace_strict(dict(enumerate(_SEX_NAMES)), return_dtype=pl.String),
                pl.col("deaths").cast(int),
            ),
            "excluded_diseases": pl.DataFrame(excluded, dict.fromkeys(excluded, pl.String)),
        }

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the document to send to the coordinator."""
        return {"summary": self.export}

    def get_main_table(self) -> pl.DataFrame:
        """Return the numbers of people, diseases, classes and cells."""
        export = self.export
        counts = [export.mortality[:, list(MORTALITY_COLUMNS).index("deaths")]]
        for disease in export.diseases.values():
            counts += [disease.by_sex.events.ravel(), disease.by_class.events.ravel()]
        return pl.DataFrame(
            {
                "n_people": export.n_people,
                "n_diseases": len(export.diseases),
                "classes": export.k,
                "cells": sum(map(len, counts)),
                "n_smallest": int(np.concatenate(counts).min()),
            }
        )

    def format_summary_line(self) -> str:
        """Return the round, the number of people and the minimum size of a cell."""
        return self.format_headline(MaskedCount(self.export.n_people))

    def format_headline(self, n_people: MaskedCount) -> str:
        """Return the summary line, with `n_people` as the number of people."""
        return (
            f"Round {self.export.header.number} of {N_ROUNDS}: {n_people} people in "
            f"cells of at least {self.export.min_group:,}"
        )

    def _build_cells_table(self) -> pl.DataFrame:
        """Return every shared count of diagnoses, in a form that an output checker can read."""
        class_names = [str(index + 1) for index in range(self.export.k)]
        rows = []
        for code, disease in self.export.diseases.items():
            tables = {"sex": (disease.by_sex, _SEX_NAMES), "class": (disease.by_class, class_names)}
            for kind, (table, names) in tables.items():
                periods = [" and ".join(self._describe_run(*run)) for run in pairwise(table.breaks)]
                for (row, column), events in np.ndenumerate(table.events):
                    group = "+".join(names[category] for category in table.groups[row])
                    exposure = table.exposure[row, column]
                    rows.append((code, kind, group, periods[column], int(events), exposure))
        columns = ["disease", "by", "group", "period", "n_diagnoses", "exposure"]
        return pl.DataFrame(rows, columns, orient="row")

    def _describe_run(self, start: int, stop: int) -> Iterator[str]:
        chains = {"prevalent, entry at": self.export.entry_cuts, "onset at": self.export.age_cuts}
        for label, cuts in chains.items():
            n_cells = len(cuts) + 1
            if start < n_cells and stop > 0:
                lower = cuts[start - 1] if start > 0 else 0
                upper = f"-{cuts[stop - 1]:g}" if stop < n_cells else "+"
                yield f"{label} {lower:g}{upper}"
            start -= n_cells
            stop -= n_cells


@dataclass(frozen=True, repr=False, eq=False)
class FederatedFitResult(Result):
    """The latent class model that the sites' summaries of one round imply.

    Attributes
    ----------
    model : LatentClassModel
        The model, with classes in order of ascending burden. Before the last round it is an
        `InterimModel`, from which the sites start the next.
    summaries : tuple of LatentSiteSummary
        The sites' summaries, in the order received.
    class_sizes : ndarray of shape (n_sites, n_classes)
        Expected number of each site's people in each class.
    class_cases : ndarray of shape (n_classes, n_diseases)
        Expected number of diagnoses, with merged cells divided by the model.
    site_ks : tuple of int
        The number of classes that each site's own held-out likelihood selects.
    search : ClassSearch
        The held-out likelihoods, averaged over the sites' people. It has no fold models.
    structure : {"classes", "continuum", "graded", "rising"} or None
        What the data show, or None in round 1.
    """

    model: LatentClassModel
    summaries: tuple[LatentSiteSummary, ...]
    class_sizes: FloatArray
    class_cases: FloatArray
    site_ks: tuple[int, ...]
    search: ClassSearch
    structure: Structure | None

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = _COLUMN_FORMATS

    @property
    def round_number(self) -> int:
        """The completed round, from 1 to 3."""
        return self.summaries[0].header.number

    @property
    def is_final(self) -> bool:
        """Whether the last round is complete."""
        return self.round_number == N_ROUNDS

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `classes`, `class_hazards`, `sites`, `models` and `diseases`."""
        n_sites = len(self.summaries)
        sizes = {
            f"n_class_{k}": column for k, column in enumerate(self.class_sizes.T.astype(int), 1)
        }
        sites = {
            "site": np.arange(1, n_sites + 1),
            "n_people": [summary.n_people for summary in self.summaries],
            "n_diseases": [len(summary.diseases) for summary in self.summaries],
            "washout": [summary.washout for summary in self.summaries],
            "selected_k": self.site_ks,
        }
        return {
            "classes": self.get_main_table(),
            "class_hazards": self._build_hazards_table(),
            "sites": pl.DataFrame(sites | sizes),
            "models": self.search.build_table(self.model.k),
            "diseases": self._build_diseases_table(),
        }

    def get_extra_outputs(self) -> dict[str, Any]:
        """Return the model."""
        return {"model": self.model}

    def get_main_table(self) -> pl.DataFrame:
        """Return each class's size, and its expected number of diseases."""
        return pl.DataFrame(
            {
                "cluster": np.arange(1, self.model.k + 1),
                "n_people": self.class_sizes.sum(axis=0).astype(int),
                "proportion": self.model.proportions,
                "burden": self.model.burden,
            }
        )

    def format_summary_line(self) -> str:
        """Return the round, and the numbers of classes, people and sites."""
        classes = "1 class" if self.model.k == 1 else f"{self.model.k} classes"
        n_people = sum(summary.n_people for summary in self.summaries)
        return (
            f"Round {self.round_number} of {N_ROUNDS}: {classes}, fitted to {n_people:,} people at "
            f"{format_count(len(self.summaries), 'site')}"
        )

    def _build_hazards_table(self) -> pl.DataFrame:
        model = self.model
        hazards, baseline = compute_cumulative_hazards(model)
        names = pl.Series(icd10.get_disease_names(model.diseases, {}), dtype=pl.String)
        diseases = np.repeat(np.arange(len(model.diseases)), model.k)
        return pl.DataFrame(
            {
                "disease": pl.Series(model.diseases).gather(diseases),
                "name": names.gather(diseases),
                "cluster": np.tile(np.arange(1, model.k + 1), len(model.diseases)),
                "hr": (hazards / baseline).T.ravel(),
                "weighted_cases": self.class_cases.T.ravel(),
            }
        )

    def _build_diseases_table(self) -> pl.DataFrame:
        site_cases = [
            {
                normalise_code(code): int(disease.by_sex.events.sum())
                for code, disease in summary.diseases.items()
            }
            for summary in self.summaries
        ]
        keys = [normalise_code(code) for code in self.model.diseases]
        cases = {
            f"n_cases_{site}": pl.Series([counts.get(key) for key in keys], dtype=pl.Int64)
            for site, counts in enumerate(site_cases, 1)
        }
        return pl.DataFrame(
            {"disease": self.model.diseases, "loading": self.model.loadings, **cases}
        )
