"""Posterior class probabilities of a cohort's people under a latent class model."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from multimorb.base.arrays import BoolArray, FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.parallel import open_executor
from multimorb.data.cohort import Cohort
from multimorb.data.latent_model import FRAILTY_NODES, LatentClassModel
from multimorb.data.name_matching import normalise_code
from multimorb.trajectories.latent import _kernels
from multimorb.trajectories.latent._kernels import Float32Array, HazardTables
from multimorb.trajectories.latent.likelihood import build_tables, compute_posterior, iter_log_joint
from multimorb.trajectories.latent.records import OnsetRecords, match_diseases
from multimorb.trajectories.latent.transfer import adapt_model
from multimorb.trajectories.memberships import Memberships

#: An assignment has low confidence if the probability of its class is below this.
CONFIDENT_P = 0.7
_CHUNK_SIZE = 2**13


@dataclass(frozen=True, eq=False, repr=False)
class LatentAssigner:
    """A latent class model that is bound to a cohort. It implements `Assigner`.

    Attributes
    ----------
    model : LatentClassModel
        The model, adapted to the cohort's entry pattern if that differs from the fitted one.
    records : OnsetRecords
        The cohort's records, in its row order.
    codes : tuple of str or None
        The cohort's code for each disease of `model`, or None if the cohort lacks it.
    has_age : ndarray of shape (n_people,)
        Mask of the people with a known age, all of whom have probabilities.
    warnings : tuple of str
        Warnings on unassigned people, absent diseases and the entry pattern.
    threads : int or None
        Number of threads.
    """

    model: LatentClassModel
    records: OnsetRecords
    codes: tuple[str | None, ...]
    has_age: BoolArray
    warnings: tuple[str, ...]
    threads: int | None

    @classmethod
    def from_cohort(
        cls,
        cohort: Cohort,
        model: LatentClassModel,
        *,
        allow_missing: bool = False,
        threads: int | None = None,
    ) -> Self:
        """Bind `model` to `cohort`. Absent diseases are marginalised out if `allow_missing`."""
        codes = tuple(match_diseases(cohort, model.diseases))
        has_age = ~np.isnan(cohort.age)
        warnings = _check_absent_diseases(model, codes, allow_missing=allow_missing)
        if n_unassigned := np.count_nonzero(~has_age):
            warnings.append(
                f"Could not assign {n_unassigned:,} of the people to a class: age missing."
            )
        with open_executor(1):  # Limits BLAS to one thread, for reproducible sums.
            is_included = np.array([code is not None for code in codes])
            model, transfer_warnings = adapt_model(cohort, model, is_included)
        records = OnsetRecords.from_cohort(cohort, model)
        return cls(model, records, codes, has_age, (*warnings, *transfer_warnings), threads)

    @property
    def diseases(self) -> list[str]:
        """The cohort's codes of the modelled diseases."""
        return [code for code in self.codes if code is not None]

    @cached_property
    def members(self) -> Memberships:
        """The memberships from all `diseases`. With one class, the log odds are infinite."""
        return self.compute_members_without(())

    @cached_property
    def frailty(self) -> FloatArray:
        """Each person's posterior mean frailty, in standard deviations, or NaN with no age."""
        means = np.empty(self.records.n_people)
        for rows, posterior in self.iter_posteriors():
            means[rows] = np.einsum("ikq,q->i", posterior, FRAILTY_NODES)
        return np.where(self.has_age, means, np.nan)

    def find_unassigned(self) -> dict[str, BoolArray]:
        """Return masks of the people who have no class, by reason."""
        return {"age missing": ~self.has_age}

    def is_low_confidence(self, p: FloatArray) -> BoolArray:
        """Return a mask of the people with no class, or no probability of `CONFIDENT_P`."""
        return ~(p.max(axis=0) >= CONFIDENT_P)

    def compute_members_without(self, diseases: Collection[str]) -> Memberships:
        """Return the memberships with the records of `diseases` marginalised out."""
        shape = (self.model.k, self.records.n_people)
        members = Memberships(np.empty(shape[1], np.int32), np.empty(shape), np.empty(shape))
        fill_chunk = partial(self._fill_members, members, self.build_tables(diseases))
        with open_executor(self.threads) as executor:
            list(executor.map(fill_chunk, range(0, shape[1], _CHUNK_SIZE)))
        members.cluster[~self.has_age] = 0
        members.p[:, ~self.has_age] = np.nan
        members.log_odds[:, ~self.has_age] = np.nan
        return members

    def compute_posterior(
        self, rows: slice | IntArray = slice(None), *, without: Collection[str] = ()
    ) -> Float32Array:
        """Return the (n_rows, n_classes, n_nodes) joint posterior of class and frailty node.

        It is the prior for a person with no observed time. Diseases `without` are marginalised out.
        """
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.records.n_people))
        return compute_posterior(self.records.take_rows(rows), self.build_tables(without))[0]

    def iter_posteriors(self) -> Iterator[tuple[slice, Float32Array]]:
        """Yield the rows of each chunk of people, with their result of `compute_posterior`."""
        tables = self.build_tables()
        for start in range(0, self.records.n_people, _CHUNK_SIZE):
            chunk = self.records.get_slice(start, start + _CHUNK_SIZE)
            yield slice(start, start + chunk.n_people), compute_posterior(chunk, tables)[0]

    def build_tables(self, without: Collection[str] = ()) -> HazardTables:
        """Tabulate the hazards of the diseases that the cohort has, except those in `without`."""
        omitted = {normalise_code(disease) for disease in without}
        is_included = [
            code is not None and normalise_code(code) not in omitted for code in self.codes
        ]
        with open_executor(1):  # Limits BLAS to one thread, for reproducible sums.
            return build_tables(self.model, np.array(is_included))

    def _fill_members(self, members: Memberships, tables: HazardTables, start: int) -> None:
        chunk = self.records.get_slice(start, start + _CHUNK_SIZE)
        for rows, block, log_joint in iter_log_joint(chunk, tables):
            log_weights = np.empty((self.model.k, block.n_people))
            _kernels.marginalise_frailty(log_joint, log_weights)
            columns = slice(start + rows.start, start + rows.stop)
            block_members = _normalise_weights(log_weights)
            members.cluster[columns] = block_members.cluster
            members.p[:, columns] = block_members.p
            members.log_odds[:, columns] = block_members.log_odds


def _normalise_weights(log_weights: FloatArray) -> Memberships:
    """Return the memberships for (n_classes, n_people) unnormalised log probabilities."""
    if len(log_weights) == 1:
        ones = np.ones(log_weights.shape)
        return Memberships(ones[0].astype(np.int32), ones, ones * np.inf)
    best = log_weights.argmax(axis=0)
    best_cells = (best, np.arange(len(best)))
    # The other classes are scaled by the second most probable, so that the log odds of the most
    # probable stay exact when its probability rounds to 1.
    others = log_weights - log_weights[best_cells]
    others[best_cells] = -np.inf
    second = others.max(axis=0)
    weights = np.exp(others - second)
    best_log_odds = -second - np.log(weights.sum(axis=0))
    weights *= np.exp(second)
    total = 1 + weights.sum(axis=0)
    log_odds = others - np.log(total - weights)
    log_odds[best_cells] = best_log_odds
    weights[best_cells] = 1
    return Memberships((best + 1).astype(np.int32), weights / total, log_odds)


def _check_absent_diseases(
    model: LatentClassModel, codes: Sequence[str | None], *, allow_missing: bool
) -> list[str]:
    """Return a warning on the model's diseases with no code, or raise unless `allow_missing`."""
    absent = [disease for disease, code in zip(model.diseases, codes, strict=True) if code is None]
    if not absent:
        return []
    message = (
        f"The cohort has no column for {format_count(len(absent), 'disease')} of the model: "
        f"{format_list(absent, max_items=100)}."
    )
    if len(absent) == len(codes):
        raise InputError(f"{message} Check the column names.", parameter="model")
    if not allow_missing:
        raise InputError(
            f"{message} Check the column names, or pass `allow_missing=True` to treat those "
            "diseases as unobserved.",
            parameter="allow_missing",
        )
    return [f"{message} They are treated as unobserved."]
