"""Accounting for records that give no onset: the unmapped codes, and errors for large losses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.data.cohort import MAX_AGE, UNMAPPED_CODE_SCHEMA
from multimorb.io.cohorts.code_resolution import LOSS_REASONS, NOT_IN_MAP, ResolvedCode
from multimorb.io.cohorts.code_systems import AMBIGUOUS_CODE
from multimorb.io.cohorts.distinct_codes import NO_CODE
from multimorb.io.cohorts.onsets import AFTER_END, EXCLUSION_REASONS, USABLE, ReasonCodes

#: Below this many records, unusable dates are too few to show a fault of the whole column.
_MIN_DATED_RECORDS = 20
_UNMAPPED_CODE_KEYS = ("code", "system", "reason")
_MAX_EXAMPLES = 5
_MAX_EXAMPLE_LENGTH = 30
_NO_MAP_ADVICE = (
    "To map the codes, pass a table of code and disease, or a directory of the OMOP vocabulary, as "
    '`map`. To keep them as diseases in their own right, pass `code_system="custom"`.'
)
_MAP_ADVICE = (
    "Check that `map` covers every code system of the records. Read codes are case-sensitive, and "
    "have five characters (G20..) or a wildcard (G20%)."
)


@dataclass
class OnsetLosses:
    """The number of records, and of those whose date or age is faulty, by reason."""

    record_count: int = 0
    loss_counts: Counter[str] = field(default_factory=Counter)

    def add_records(self, onsets: FloatArray, reasons: ReasonCodes) -> None:
        """Count records. One after follow-up is censored and not lost, if its age is possible."""
        self.record_count += len(reasons)
        counts = np.bincount(reasons, minlength=len(EXCLUSION_REASONS))
        counts[[USABLE, AFTER_END]] = 0
        self.loss_counts.update(dict(zip(EXCLUSION_REASONS, counts.tolist(), strict=True)))
        self.loss_counts[f"age over {MAX_AGE}"] += int(np.count_nonzero(onsets > MAX_AGE))

    def check(self) -> None:
        """Raise `InputError` if most records are lost."""
        loss_count = self.loss_counts.total()
        if self.record_count < _MIN_DATED_RECORDS or 2 * loss_count <= self.record_count:
            return
        causes = (f"{reason} ({count:,})" for reason, count in (+self.loss_counts).most_common())
        raise InputError(
            f"Most records would be lost: {loss_count:,} of {self.record_count:,} have no usable "
            f"onset, because of {format_list(causes)}. Check that the dates of diagnosis and of "
            "birth are filled in, and that ages are in years; or remove those rows."
        )


def check_code_losses(codes: Sequence[ResolvedCode], *, has_map: bool) -> None:
    """Raise `InputError` if no code has a disease, or most diagnoses are lost unintentionally."""
    causes: dict[str, Counter[str]] = {}
    for item in codes:
        if item.reason:
            causes.setdefault(item.reason, Counter())[item.code.text] += item.code.row_count
    mapped_count = sum(item.code.row_count for item in codes if item.diseases)
    loss_count = sum(counts.total() for reason, counts in causes.items() if reason in LOSS_REASONS)
    diagnosis_count = mapped_count + loss_count + causes.get(NOT_IN_MAP, Counter()).total()
    if mapped_count and 2 * loss_count <= diagnosis_count:
        return
    sentences = ["No record of a disease is usable."]
    if mapped_count:
        sentences = [f"Most records would be lost: {loss_count:,} of {diagnosis_count:,}."]
        causes = {reason: counts for reason, counts in causes.items() if reason in LOSS_REASONS}
    for reason, counts in sorted(causes.items(), key=lambda cause: (-cause[1].total(), cause[0])):
        examples = sorted(filter(None, counts), key=lambda code: (-counts[code], code))
        quoted_examples = [repr(code[:_MAX_EXAMPLE_LENGTH]) for code in examples[:_MAX_EXAMPLES]]
        such_as = f", such as {format_list(quoted_examples)}," if examples else ""
        sentences.append(f"In {format_count(counts.total(), 'row')}{such_as} {reason}")
    sentences.append(_MAP_ADVICE if has_map else _NO_MAP_ADVICE)
    parameter = "code_system" if AMBIGUOUS_CODE in causes else "map"
    raise InputError(" ".join(sentences), parameter=parameter)


def find_distinct_pairs(code_indices: NDArray[np.integer], rows: NDArray[np.integer]) -> IntArray:
    """Return the distinct pairs of a code's index and a person's row, packed in 32 bits each."""
    pairs = np.sort(code_indices.astype(np.int64) << 32 | rows)
    return pairs[np.diff(pairs, prepend=-1) != 0]


def tabulate_unmapped_codes(
    codes: Sequence[ResolvedCode], pair_batches: Sequence[IntArray]
) -> pl.DataFrame:
    """Return `Cohort.unmapped_codes`. This overwrites `pair_batches` of `find_distinct_pairs`."""
    rows = [
        (index, item.code.text, item.code.system, item.name, item.reason, item.code.row_count)
        for index, item in enumerate(codes)
        if item.reason and item.reason != NO_CODE and item.code.text
    ]
    schema = pl.Schema({"index": pl.Int64, **UNMAPPED_CODE_SCHEMA})
    del schema["n_people"]
    # Several indices have one code if they differ in white space or in their concepts.
    table = pl.DataFrame(rows, schema, orient="row").with_columns(
        group=pl.min("index").over(_UNMAPPED_CODE_KEYS)
    )
    groups = np.arange(len(codes))
    groups[table["index"]] = table["group"]
    person_counts = _count_people(pair_batches, groups)
    table = table.group_by("group", *_UNMAPPED_CODE_KEYS).agg(pl.min("name"), pl.sum("n_records"))
    first_sentence = pl.col("reason").str.replace(r"\.( .*)?$", "")
    table = table.with_columns(first_sentence, n_people=person_counts[table["group"].to_numpy()])
    return merge_unmapped_codes([table.select(*UNMAPPED_CODE_SCHEMA)])


def _count_people(pair_batches: Sequence[IntArray], groups: IntArray) -> IntArray:
    """Return the number of distinct people of each group, given the group of each code's index."""
    for batch in pair_batches:  # In place, because there can be a pair for most rows of the table.
        batch[:] = groups[batch >> 32] << 32 | batch & 0xFFFF_FFFF
    pairs = np.concatenate([np.zeros(0, np.int64), *pair_batches])
    pairs.sort()
    repeated_pairs = pairs[1:][pairs[1:] == pairs[:-1]]
    bounds = np.arange(len(groups) + 1) << 32
    return np.diff(np.searchsorted(pairs, bounds) - np.searchsorted(repeated_pairs, bounds))


def merge_unmapped_codes(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Combine the unmapped codes of several files. `n_people` is the largest count in one file."""
    merged = (
        pl.concat(tables)
        .group_by(_UNMAPPED_CODE_KEYS)
        .agg(pl.min("name"), pl.sum("n_records"), pl.max("n_people"))
    )
    return merged.select(*UNMAPPED_CODE_SCHEMA).sort(-pl.col("n_records"), *_UNMAPPED_CODE_KEYS)
