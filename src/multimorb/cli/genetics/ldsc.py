"""The commands of LD score regression: `genetics ldscores`, `genetics h2` and `genetics rg`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import Group, Parameter

import multimorb as mm
from multimorb.cli.genetics.trait_options import DEFAULT_GWAS_FILE_OPTIONS, GwasFileOptions
from multimorb.cli.options import (
    DEFAULT_READER_OPTIONS,
    ReaderOptions,
    StringList,
    parse_per_trait,
    split_commas,
)
from multimorb.cli.runner import DaskRunOptions, RunOptions


@Parameter(name="*", group=Group("LD score regression", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class LdscCommandOptions:
    """Options for the reference LD scores, the regression and the liability scale.

    Parameters
    ----------
    ldscores
        Reference LD scores: a directory such as eur_w_ld_chr or the output of `genetics ldscores`,
        or the prefix of its files.
    weights
        Directory or prefix of the LD scores for the regression weights. The default is --ldscores.
    ld
        PLINK reference panel from which to compute LD scores, in place of --ldscores.
    prevalence
        Population prevalence for the liability scale: one proportion per trait, or TRAIT=NUMBER.
    sample_prevalence
        Proportion of cases in a GWAS that has no number of cases: one per trait, or TRAIT=NUMBER.
    no_intercept
        Fix the intercepts, which assumes no confounding and no sample overlap.
    info
        Minimum imputation quality (INFO) of a variant.
    """

    ldscores: Path | None = None
    weights: Path | None = None
    ld: Path | None = None
    prevalence: StringList = None
    sample_prevalence: StringList = None
    no_intercept: bool = False
    info: float = 0.9

    def build_arguments(self, traits: list["mm.Sumstats"], run: RunOptions) -> dict[str, Any]:
        """Return the keyword arguments that `h2` and `rg` share, including the LD scores."""
        names = [trait.name for trait in traits]
        return {
            "prevalence": _parse_prevalence("--prevalence", self.prevalence, names),
            "sample_prevalence": _parse_prevalence(
                "--sample-prevalence", self.sample_prevalence, names
            ),
            "ldscores": self._load_scores(run),
            "no_intercept": self.no_intercept,
            "info": self.info,
            **run.parallel_options,
        }

    def _load_scores(self, run: RunOptions) -> "mm.LdScores":
        if self.ldscores and not self.ld:
            return mm.read_ldscores(self.ldscores, weights=self.weights)
        if self.ld and not self.ldscores and not self.weights:
            return mm.genetics.ldscores(mm.read_genotypes(self.ld), **run.parallel_options).scores
        raise mm.InputError(
            "Specify either a directory of LD scores with --ldscores, or a panel with --ld."
        )


DEFAULT_LDSC_OPTIONS = LdscCommandOptions()


def _parse_prevalence(flag: str, tokens: list[str] | None, trait_names: list[str]) -> Any:
    """Parse the values of `flag`, pairing an unnamed list of them with `trait_names`."""
    values = parse_per_trait(flag, tokens)
    if not isinstance(values, list):
        return values
    if len(values) != len(trait_names):
        raise mm.InputError(
            f"{flag} takes one number for each of the {len(trait_names)} traits, or TRAIT=NUMBER, "
            f"not {len(values)} numbers."
        )
    return dict(zip(trait_names, values, strict=True))


def ldscores(
    panel: Path,
    /,
    *,
    cm: float | None = None,
    kb: float | None = None,
    maf: float = 0,
    extract: Path | None = None,
    run: DaskRunOptions,
) -> None:
    """Compute LD scores from a reference panel, in the format that h2, rg and LDSC read.

    Parameters
    ----------
    panel
        PLINK reference panel: a prefix, a file, a directory, or a name that contains {chr}.
    cm
        Window on each side of a variant, in centimorgans. The default is 1 if the panel has a
        genetic map.
    kb
        Window on each side of a variant in kilobases, in place of --cm. The default is 1,000 if the
        panel has no genetic map.
    maf
        Minimum minor allele frequency of a variant that is scored or summed over.
    extract
        File of the only variants to report, such as w_hm3.snplist. The sums include all variants.
    """
    with run.start_run(panel, extract):
        variants = mm.read_variants(extract) if extract else None
        result = mm.genetics.ldscores(
            mm.read_genotypes(panel),
            cm=cm,
            kb=kb,
            maf=maf,
            extract=variants,
            **run.parallel_options,
        )
        run.save_result(result)


def h2(
    *sumstats: str,
    gwas_files: GwasFileOptions = DEFAULT_GWAS_FILE_OPTIONS,
    regression: LdscCommandOptions = DEFAULT_LDSC_OPTIONS,
    two_step: float = 30,
    reading: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Estimate SNP heritability by LD score regression.

    Parameters
    ----------
    sumstats
        GWAS files, or TRAIT=FILE. No munging is needed.
    two_step
        Estimate the intercept first, from the variants with χ² below this value. 0 selects the
        one-step estimator.
    """
    with run.start_run(sumstats, gwas_files, regression):
        traits = reading.open_sumstats_files(gwas_files.collect_entries(sumstats))
        arguments = regression.build_arguments(traits, run)
        run.save_result(mm.genetics.h2(traits, two_step=two_step, **arguments))


def rg(
    *sumstats: str,
    against: StringList = None,
    gwas_files: GwasFileOptions = DEFAULT_GWAS_FILE_OPTIONS,
    regression: LdscCommandOptions = DEFAULT_LDSC_OPTIONS,
    two_step: float = 0,
    reading: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: DaskRunOptions,
) -> None:
    """Estimate the genetic correlation and the error correlation of every pair of traits.

    Parameters
    ----------
    sumstats
        GWAS files, or TRAIT=FILE. No munging is needed, and the samples may overlap.
    against
        Fit only the pairs that include one of these traits.
    two_step
        Estimate the intercepts first, from the variants with χ² below this value. 0 selects the
        one-step estimator.
    """
    with run.start_run(sumstats, gwas_files, regression):
        traits = reading.open_sumstats_files(gwas_files.collect_entries(sumstats))
        arguments = regression.build_arguments(traits, run)
        result = mm.genetics.rg(
            traits, against=split_commas(against), two_step=two_step, **arguments
        )
        run.save_result(result)
