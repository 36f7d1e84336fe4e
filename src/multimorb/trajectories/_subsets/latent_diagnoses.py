"""Reassignment under a latent class model, in which an omitted disease is marginalised out.

Given the class and the frailty, diseases are independent. The posterior from a subset is therefore
the prior times one likelihood factor for each of its diseases.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.data.cohort import Cohort
from multimorb.trajectories._subsets import _kernels
from multimorb.trajectories._subsets.metrics import (
    METRICS,
    ReferenceAssignment,
    build_follow_up_table,
)
from multimorb.trajectories.latent._kernels import Float32Array, HazardTables, compute_log_joint
from multimorb.trajectories.latent.assigner import LatentAssigner
from multimorb.trajectories.latent.likelihood import compute_posterior, iter_disease_tables
from multimorb.trajectories.latent.records import OnsetRecords

#: The maximum number of likelihood factors in memory.
_MAX_FACTORS = 2**26
#: People per chunk, chosen so that their factors fit in the CPU cache.
_CHUNK_SIZE = 2**8
#: After this many steps of forward selection, the other diseases follow by their latest gain.
_MAX_GREEDY_STEPS = 100
_TRUNCATION_AGES = range(10, 100, 10)


@dataclass(frozen=True, eq=False)
class LatentDiagnoses:
    """Some people of a cohort that is bound to a latent class model.

    Attributes
    ----------
    cohort, assigner
        The cohort, and the model bound to it.
    rows : (n_people,)
        The people's rows of `cohort`.
    reference
        Their assignment from all diseases.
    """

    #: The number of random permutations that are evaluated on one sample of people.
    ORDERS_PER_SAMPLE: ClassVar[int] = 10
    #: The maximum number of people on whom a greedy or a given subset is evaluated.
    MAX_EVALUATION_SIZE: ClassVar[int] = 50_000

    cohort: Cohort
    assigner: LatentAssigner
    rows: IntArray
    reference: ReferenceAssignment

    @property
    def n_diseases(self) -> int:
        """The number of the model's diseases that the cohort has."""
        return len(self.assigner.diseases)

    @property
    def max_selection_size(self) -> int:
        """The maximum number of people on whom greedy subsets are selected."""
        n_states = self.assigner.build_tables().log_prior.size
        return min(max(_MAX_FACTORS // (self.n_diseases * n_states), 500), 10_000)

    def select_people(self, rows: IntArray) -> Self:
        """Return the people at `rows`."""
        return replace(self, rows=self.rows[rows], reference=self.reference.select_people(rows))

    def compute_curves(self, disease_orders: Sequence[IntArray]) -> FloatArray:
        """Return the (n_orders, n_diseases + 1, 4) metrics as diseases are added in each order."""
        tables = self.assigner.build_tables()
        disease_tables = list(iter_disease_tables(tables))
        curves = np.zeros((len(disease_orders), self.n_diseases + 1, len(METRICS)))
        for start in range(0, len(self.rows), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            records = self.assigner.records.take_rows(self.rows[chunk])
            factors = _compute_factors(records, disease_tables)
            shape = (len(disease_orders), self.n_diseases, len(tables.log_prior), records.n_people)
            weights = np.empty(shape, np.float32)
            for order_weights, order in zip(weights, disease_orders, strict=True):
                joint = np.tile(np.exp(tables.log_prior), (records.n_people, 1, 1))
                _kernels.accumulate_factors(factors, order, joint, order_weights)
            curves[:, :-1] += self.reference.sum_metrics(weights, chunk)
        curves[:, -1] = (1, 1, 0, 0)  # The assignment from all diseases is the reference.
        return curves.round(12)

    def find_greedy_order(self) -> IntArray:
        """Order the diseases by forward selection on accuracy. Squared error breaks ties."""
        tables = self.assigner.build_tables()
        records = self.assigner.records.take_rows(self.rows)
        factors = _compute_factors(records, list(iter_disease_tables(tables)))
        joint = np.tile(np.exp(tables.log_prior), (len(self.rows), 1, 1))
        remaining = list(range(self.n_diseases))
        order: list[int] = []
        while remaining and len(order) < _MAX_GREEDY_STEPS:
            weights = np.array([np.einsum("ikq,ikq->ki", joint, factors[d]) for d in remaining])
            accuracy, _, _, squared_error = self.reference.sum_metrics(weights).T
            ranking = np.lexsort((squared_error, -accuracy.round(9)))
            remaining = [remaining[index] for index in ranking]
            order.append(remaining.pop(0))
            joint *= factors[order[-1]]
            joint /= joint.sum(axis=(1, 2), keepdims=True)
            joint += _kernels.MIN_POSTERIOR
        return np.array(order + remaining)

    def compute_follow_up(self) -> pl.DataFrame:
        """Return the metrics when records after each multiple of 10 years of age are ignored.

        Those ages lie between the median start of the time at risk and the 90th centile of exit.
        """
        people = self.select_people(np.arange(min(len(self.rows), self.MAX_EVALUATION_SIZE)))
        first_age = np.median(self.cohort.risk_start[people.rows])
        last_age = np.quantile(self.cohort.age[people.rows], 0.9)
        tables = self.assigner.build_tables()
        metrics = {}
        for age in _TRUNCATION_AGES:
            if first_age < age < last_age:
                cohort = self.cohort.truncate(age)
                records = OnsetRecords.from_cohort(cohort, self.assigner.model, people.rows)
                posterior, _ = compute_posterior(records, tables)
                metrics[float(age)] = people.reference.sum_metrics(posterior.sum(axis=2).T)
        return build_follow_up_table(metrics, len(people.rows))


def _compute_factors(records: OnsetRecords, disease_tables: Sequence[HazardTables]) -> Float32Array:
    """Return the (n_diseases, n_people, n_classes, n_nodes) likelihoods, each with maximum 1."""
    shape = (len(disease_tables), records.n_people, *disease_tables[0].log_prior.shape)
    factors = np.empty(shape, np.float32)
    for factor, tables in zip(factors, disease_tables, strict=True):
        compute_log_joint(records, tables, factor)
        _kernels.exponentiate_factors(factor)
    return factors
