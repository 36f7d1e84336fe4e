"""The GWAS-SSF metadata of a GWAS: its genome build, its samples, and its file type."""

from multimorb.base.formatting import format_count
from multimorb.data.associations import Associations, StudyMetadata
from multimorb.data.genome_build import BuildCandidates, find_stated_build
from multimorb.data.variants import GenomeBuild
from multimorb.genetics._gwas.design import AssociationStudy
from multimorb.genetics._gwas.diagnostics import GwasDiagnostics
from multimorb.genetics._gwas.phenotypes import GwasTrait


def infer_build(associations: Associations, genotypes_name: str) -> GenomeBuild | None:
    """Return the build in `genotypes_name` if it fits the positions, or the only one that does."""
    positions = associations.iter_frames("chrom", "pos")
    candidates = BuildCandidates.from_positions(genotypes_name, positions)
    named_build = find_stated_build(genotypes_name)
    if named_build and named_build.name in candidates.builds:
        return named_build
    return candidates.build


def build_metadata(
    study: AssociationStudy,
    trait: GwasTrait,
    diagnostics: GwasDiagnostics,
    build: GenomeBuild | None,
    min_maf: float,
) -> StudyMetadata:
    """Return the GWAS-SSF metadata of the GWAS of `trait`."""
    samples = study.samples.filter(trait.is_observed)
    sex = None
    if samples["male"].all():
        sex = "M"
    elif samples["female"].all():
        sex = "F"
    elif samples["male"].any() and samples["female"].any():
        sex = "combined"
    return StudyMetadata(
        build=build,
        sample_size=trait.n_observed,
        case_count=trait.n_cases,
        sex=sex,
        covariates=tuple(dict.fromkeys(study.covariates.column_sources)),
        min_maf=float(min_maf),
        is_ssf=2 * diagnostics.ssf_violations.total() <= diagnostics.n_tested,
    )


def format_ssf_warnings(associations: Associations, diagnostics: GwasDiagnostics) -> list[str]:
    """Return a warning for each reason that GWAS-SSF cannot represent some tested variants."""
    if associations.metadata.is_ssf:
        consequence = "Their results are in <trait>.excluded.tsv, and not in <trait>.tsv.gz."
    else:
        consequence = (
            "Most variants are affected, so <trait>.tsv.gz retains them, and the GWAS Catalog will "
            "not accept it. Correct the alleles and positions in the genotypes to submit it."
        )
    return [
        f"GWAS-SSF cannot represent {format_count(count, 'variant')}, because {reason}. "
        f"{consequence}"
        for reason, count in diagnostics.ssf_violations.items()
    ]
