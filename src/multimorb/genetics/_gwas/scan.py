"""The genome-wide scan, which fits the models to each block of variants and checkpoints it.

Each task writes one Parquet file. Besides `SHARED_COLUMNS`, it has the columns "beta 3", "se 3" and
so on for the trait of index 3. The traits of one model share "eaf", "n" and "cases" columns, which
have the index of its first trait.
"""

import hashlib
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from multimorb.base import progress
from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.base.checkpoint import CheckpointedFunction, TaskResult
from multimorb.base.errors import OutputError
from multimorb.base.formatting import format_count
from multimorb.data.associations import SHARED_COLUMNS, SSF_VIOLATION, Associations
from multimorb.data.exclusions import ExclusionLog
from multimorb.data.genotypes import Genotypes
from multimorb.genetics._gwas.design import AssociationStudy, group_traits
from multimorb.genetics._gwas.model_factory import ModelFactory
from multimorb.genetics._gwas.models import STATUS_NOTES, AssociationModel, VariantFits
from multimorb.genetics.filters import VariantFilter, compute_imputation_r2, is_rare
from multimorb.genetics.genotype_blocks import (
    DosageBlock,
    DosageSums,
    GenotypeBlock,
    SampleMask,
    iter_blocks,
    split_into_tasks,
)
from multimorb.genetics.ploidy import (
    CHROMOSOME_TYPE,
    Ploidy,
    compute_allele_frequency,
    get_max_dosage,
)

#: The approximate number of floats that the models of one pass over the genotypes may hold.
_MAX_MODEL_ELEMENTS = 2**26
#: Part of each checkpoint's key. Increment it when the same inputs give a different block.
_BLOCK_REVISION = 3
_NOTE_BY_STATUS = pl.Series(
    list(STATUS_NOTES.values()), dtype=pl.Enum(filter(None, STATUS_NOTES.values()))
)

#: The indices of the traits that share one model.
_TraitGroup = list[int]


class _GroupModel(NamedTuple):
    """The `model` of the traits `trait_indices`, which is None if no sample has them."""

    trait_indices: _TraitGroup
    is_binary: bool
    model: AssociationModel | None


@dataclass(frozen=True, eq=False)
class _ScanJob:
    """The picklable function that tests the variants of one sample layout and chromosome type.

    Attributes
    ----------
    genotypes, chromosome_type
        The source of the variants, and their `CHROMOSOME_TYPE`.
    diploid, haploid
        The tested samples by ploidy. `haploid` is None if no sample is haploid.
    group_models
        The models to fit.
    min_maf, min_info
        The thresholds on minor allele frequency and imputation r².
    input_hash
        A hash of everything but the variants that the results depend on.
    """

    genotypes: Genotypes
    chromosome_type: str
    diploid: SampleMask
    haploid: SampleMask | None
    group_models: list[_GroupModel]
    min_maf: float
    min_info: float
    input_hash: str

    def __call__(self, variants: pl.DataFrame) -> TaskResult:
        exclusions = ExclusionLog()
        tables = [
            self._test_block(variants[rows], block, exclusions)
            for rows, block in iter_blocks(self.genotypes, variants)
        ]
        table = pl.concat(tables, rechunk=True)
        return TaskResult(table, {"n_rows": len(table), "exclusion_counts": exclusions.counts})

    def compute_key(self, variants: pl.DataFrame) -> str:
        """Return the checkpoint key of the task for `variants`."""
        locations = (variants[name].to_numpy().tobytes() for name in ("part", "index", "allele"))
        return self.input_hash + hashlib.sha256(b"".join(locations)).hexdigest()

    def _test_block(
        self, variants: pl.DataFrame, block: GenotypeBlock, exclusions: ExclusionLog
    ) -> pl.DataFrame:
        """Return the results of the `variants` that pass the thresholds, and log the others."""
        info = np.full(len(block), np.nan)
        if self.min_maf or isinstance(block, DosageBlock):
            diploid_sums = block.compute_sums(self.diploid)
            haploid_sums = None if self.haploid is None else block.compute_sums(self.haploid)
            info = compute_imputation_r2(diploid_sums, haploid_sums)
            eaf = compute_allele_frequency(diploid_sums, haploid_sums)
            fails_maf = is_rare(eaf, self.min_maf)
            fails_info = ~fails_maf & (info < self.min_info)
            exclusions.exclude(fails_maf, f"minor allele frequency under {self.min_maf:g}")
            exclusions.exclude(fails_info, f"imputation quality under {self.min_info:g}")
            passing = np.flatnonzero(~fails_maf & ~fails_info)
            if len(passing) < len(block):
                variants = variants[passing]
                block = block.select_variants(passing)
                info = info[passing]
        columns: dict[str, Any] = {}
        for group_model in self.group_models:
            columns |= self._fit_group(group_model, block)
        shared = variants.with_columns(SSF_VIOLATION, info=pl.Series(info, nan_to_null=True))
        return shared.select(SHARED_COLUMNS).hstack(pl.DataFrame(columns, nan_to_null=True))

    def _fit_group(self, group_model: _GroupModel, block: GenotypeBlock) -> dict[str, Any]:
        """Return the result columns of one model, by name."""
        trait_indices, is_binary, model = group_model
        if model is not None and len(block):
            fits = model.fit(block)
        else:
            fits = VariantFits.from_no_samples(len(block), len(trait_indices))
        first_trait = trait_indices[0]
        columns: dict[str, Any] = {
            f"eaf {first_trait}": self._compute_frequency(block, model, fits.sums),
            f"n {first_trait}": fits.sums.n,
        }
        if is_binary:
            columns[f"cases {first_trait}"] = fits.n_cases
        # Y and MT are stored as 0 or 2, but their effects are reported per allele.
        scale = 2 / get_max_dosage(self.chromosome_type)
        for column, trait_index in enumerate(trait_indices):
            columns[f"beta {trait_index}"] = scale * fits.beta[:, column]
            columns[f"se {trait_index}"] = scale * fits.se[:, column]
            columns[f"neg_log10_p {trait_index}"] = fits.neg_log10_p[:, column]
            columns[f"note {trait_index}"] = _NOTE_BY_STATUS.gather(fits.status[:, column])
        return columns

    def _compute_frequency(
        self, block: GenotypeBlock, model: AssociationModel | None, sums: DosageSums
    ) -> FloatArray:
        """Return the effect allele frequency among the samples of `model`, given their `sums`."""
        if self.chromosome_type != "X" or model is None or self.haploid is None:
            return compute_allele_frequency(sums)
        haploid_sums = block.compute_sums(SampleMask(model.samples.mask & self.haploid.mask))
        diploid_sums = DosageSums(*np.subtract(sums, haploid_sums))
        return compute_allele_frequency(diploid_sums, haploid_sums)


@dataclass(frozen=True, eq=False)
class GenomeScan:
    """A GWAS that is ready to run.

    Attributes
    ----------
    genotypes
        The genotypes to test.
    model_factory
        The study and the options of its models.
    variant_filter
        The variant lists. `run` logs every excluded variant in it.
    min_maf, min_info
        The thresholds on minor allele frequency and imputation r².
    checkpoint_directory
        The directory of the result files.
    directory_owner
        An object that each result refers to, so that a temporary directory outlives the results.
    warnings
        Messages that `run` appends.
    """

    genotypes: Genotypes
    model_factory: ModelFactory
    variant_filter: VariantFilter
    min_maf: float
    min_info: float
    checkpoint_directory: Path
    directory_owner: object
    warnings: list[str] = field(default_factory=list)

    @property
    def study(self) -> AssociationStudy:
        """The samples, traits and covariates."""
        return self.model_factory.study

    def run(self, executor: Executor) -> list[Associations]:
        """Test every variant, reusing any checkpoints, and return the results of each trait."""
        results_by_trait = {}
        for groups in self._split_into_passes():
            self.variant_filter.exclusions.counts.clear()  # Every pass excludes the same variants.
            blocks = tuple(self._run_pass(groups, executor))
            self.variant_filter.check_any_remain(sum(n_rows for _, n_rows in blocks))
            for group in groups:
                for index in group:
                    trait = self.study.traits[index]
                    columns = _get_column_names(index, group[0], trait.is_binary)
                    results_by_trait[index] = Associations(
                        trait.name, trait.is_binary, blocks, columns, self.directory_owner
                    )
        return [results_by_trait[index] for index in range(len(self.study.traits))]

    def _split_into_passes(self) -> list[list[_TraitGroup]]:
        """Return the trait groups of each pass, such that its models fit `_MAX_MODEL_ELEMENTS`."""
        study = self.study
        passes: list[list[_TraitGroup]] = [[]]
        n_pass_elements = 0
        for group in group_traits(study.traits):
            n_matrix_copies = 5 if study.traits[group[0]].is_binary else 2
            n_columns = study.covariates.n_columns + len(group) + 4
            n_elements = n_matrix_copies * n_columns * len(study.sample_filter.samples)
            if passes[-1] and n_pass_elements + n_elements > _MAX_MODEL_ELEMENTS:
                passes.append([])
                n_pass_elements = 0
            passes[-1].append(group)
            n_pass_elements += n_elements
        return passes

    def _run_pass(
        self, groups: list[_TraitGroup], executor: Executor
    ) -> Iterator[tuple[Path, int]]:
        """Test the traits of `groups`, and yield each result file with its number of rows."""
        input_hash = self._hash_inputs(groups)
        job: _ScanJob | None = None
        job_key: tuple[int, str] | None = None
        for chunk in self.variant_filter.iter_chunks(self.genotypes):
            typed_chunk = chunk.with_columns(CHROMOSOME_TYPE, run=CHROMOSOME_TYPE.rle_id())
            for variants in typed_chunk.partition_by("run"):
                fileset, chromosome_type = variants.select("part", "chromosome_type").row(0)
                key = (self.study.sample_filter.layout_by_fileset[fileset], chromosome_type)
                if job is None or key != job_key:
                    job = None  # Frees the previous models before the next ones are built.
                    job = self._build_job(groups, fileset, chromosome_type, input_hash)
                    job_key = key
                yield from self._run_job(job, variants, executor)

    def _run_job(
        self, job: _ScanJob, variants: pl.DataFrame, executor: Executor
    ) -> Iterator[tuple[Path, int]]:
        """Run `job` on `variants` in tasks, and yield each result file with its number of rows."""
        tasks = split_into_tasks(self.genotypes, variants)
        description = f"Testing chromosome {variants['chrom'][0] or '?'}"
        if variants["chrom"].n_unique() > 1:
            description += " onwards"
        checkpointed_job = CheckpointedFunction(job, job.compute_key, self.checkpoint_directory)
        with progress.track_task(description, len(tasks)) as advance:
            for path, metadata in executor.map(checkpointed_job.run_to_checkpoint, tasks):
                if not path.exists():
                    raise OutputError(
                        f"The workers wrote to {self.checkpoint_directory}, but their files are "
                        "not visible on this machine. Use a directory on a shared file system."
                    )
                self.variant_filter.exclusions.add_counts(metadata["exclusion_counts"])
                advance()
                yield path, metadata["n_rows"]

    def _build_job(
        self, groups: list[_TraitGroup], fileset: int, chromosome_type: str, input_hash: str
    ) -> _ScanJob:
        sample_filter = self.study.sample_filter
        is_tested = self._select_samples(chromosome_type)
        study_rows = np.where(is_tested, np.cumsum(sample_filter.is_included) - 1, -1)
        study_rows = sample_filter.to_fileset_order(fileset, study_rows)
        group_models = []
        for group in groups:
            model = self.model_factory.build_model(
                group, study_rows, adjust_for_sex=chromosome_type == "X"
            )
            group_models.append(_GroupModel(group, self.study.traits[group[0]].is_binary, model))
        ploidy = Ploidy.from_samples(sample_filter.samples, chromosome_type)
        haploid = None
        if ploidy.haploid.any():
            haploid = sample_filter.get_fileset_mask(fileset, ploidy.haploid & is_tested)
        return _ScanJob(
            genotypes=self.genotypes,
            chromosome_type=chromosome_type,
            diploid=sample_filter.get_fileset_mask(fileset, ploidy.diploid & is_tested),
            haploid=haploid,
            group_models=group_models,
            min_maf=self.min_maf,
            min_info=self.min_info,
            input_hash=input_hash,
        )

    def _select_samples(self, chromosome_type: str) -> BoolArray:
        """Return the mask of the samples to test, and warn of any excluded for unknown sex."""
        samples = self.study.sample_filter.samples
        is_included = self.study.sample_filter.is_included
        is_male = samples["male"].to_numpy() & is_included
        is_female = samples["female"].to_numpy() & is_included
        is_tested = is_included
        if chromosome_type == "Y":
            is_tested = is_male
        elif chromosome_type == "X" and is_male.any() and is_female.any():
            is_tested = is_male | is_female  # Sex is a covariate, so it may not be missing.
        n_excluded = int(np.count_nonzero(is_included & ~is_tested & ~is_female))
        warning = (
            f"The tests on chromosome {chromosome_type} exclude "
            f"{format_count(n_excluded, 'sample')} of unknown sex. To include them, set SEX in the "
            ".fam, .psam or .sample file."
        )
        if n_excluded and warning not in self.warnings:
            self.warnings.append(warning)
        return is_tested

    def _hash_inputs(self, groups: list[_TraitGroup]) -> str:
        """Return a SHA-256 hash of the data and options that determine the results of `groups`."""
        study = self.study
        settings = (
            _BLOCK_REVISION,
            self.genotypes.compute_fingerprint(),
            groups,
            [trait.is_binary for trait in study.traits],
            self.model_factory.firth,
            self.model_factory.use_lrt,
            self.min_maf,
            self.min_info,
        )
        digest = hashlib.sha256(repr(settings).encode())
        arrays = [study.sample_filter.is_included, study.covariates.columns.T]
        for array in arrays + [trait.values for trait in study.traits]:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _get_column_names(trait_index: int, first_trait: int, is_binary: bool) -> dict[str, str]:
    """Return the name in the result files of each column of one trait."""
    group_columns = ["eaf", "n", "cases"] if is_binary else ["eaf", "n"]
    names = {name: f"{name} {first_trait}" for name in group_columns}
    return names | {name: f"{name} {trait_index}" for name in ("beta", "se", "neg_log10_p", "note")}
