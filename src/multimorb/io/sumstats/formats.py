"""The registry of summary statistics formats. To support a new one, add an entry to `FORMATS`.

An entry specifies only what `column_aliases` cannot determine: above all, which column is the
effect allele. Columns are specified by regular expressions on their keys (see `to_column_key`),
separated by spaces. The first matching entry is used.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from multimorb.io.variant_parsing import ALLELE_SUFFIX, POSITIONAL_ID_PATTERNS


class CapturedField(NamedTuple):
    """A field that the first group of `pattern` captures from the cells of `column`."""

    column: str
    pattern: str


class VcfField(NamedTuple):
    """A field that a VCF's FORMAT column lists under any of the space-separated `keys`."""

    keys: str


class RowRule(NamedTuple):
    """Excludes, with `reason`, each row whose non-empty `column` does not match `pattern`."""

    column: str
    pattern: str
    reason: str


@dataclass(frozen=True)
class SumstatsFormat:
    """The format of one program's or one data source's summary statistics.

    Attributes
    ----------
    name
        Name of the format in messages and outputs.
    required_columns
        The columns that identify the format.
    columns
        The source of each field that overrides the common aliases. None disables a field whose
        usual column name has another meaning in this format.
    optional_columns
        If not None, a table with any column other than these and `required_columns` does not match.
    suffix
        If not empty, the file name must include this suffix.
    rules
        Rules that exclude rows, such as those of covariates or failed tests.
    build
        The genome build that the data source normally uses.
    default_subset
        The set of columns to read, unless the user selects another.
    chromosomes
        The chromosome of each numeric code that differs from PLINK's.
    note
        A caveat that applies to every file of the format.
    submitted_format
        The format of the originally submitted columns, if they accompany harmonised ones.
    has_molecular_traits
        Whether the gene column names the measured trait, and is not an annotation.
    counts_all_as_cases
        Whether a continuous trait's sample size is written as cases, with no controls.
    """

    name: str
    required_columns: str
    columns: Mapping[str, str | CapturedField | VcfField | None] = field(default_factory=dict)
    optional_columns: str | None = None
    suffix: str = ""
    rules: tuple[RowRule, ...] = ()
    build: str | None = None
    default_subset: str | None = None
    chromosomes: dict[str, str] | None = None
    note: str = ""
    submitted_format: "SumstatsFormat | None" = None
    has_molecular_traits: bool = False
    counts_all_as_cases: bool = False


#: The conventions for the effect allele, each named for its column.
_A1 = {"effect_allele": "a1", "other_allele": "a2"}
_ALT = {"effect_allele": "alt", "other_allele": "ref"}
_ALLELE1 = {"effect_allele": "allele1", "other_allele": "allele[02]"}
_ALLELE2 = {"effect_allele": "allele2", "other_allele": "allele1"}
_ADDITIVE_RULE = RowRule(
    "test|model",
    r"(?i)^add(-wgr-\w+|-(wgr|condtl|firth|spa|lr|log))*$",
    "the row is not the test of an additive effect",
)
_FAILED_TEST = "the program that wrote the file failed to test it"
_LINEAR_SCALE_NOTE = (
    "For a binary trait, this source's effects are on the linear scale, not log odds."
)
_SSF_CHROMOSOMES = {"25": "MT"}
_HARMONISED_VARIANT = {"rsid": "hmrsid", "place": None, "chrom": "hmchrom", "pos": "hmpos"}
_HARMONISED_RULE = RowRule("hmeffectallele", "(?i)^[^n]", "the GWAS Catalog could not harmonise it")


def _capture_alleles(column: str) -> dict[str, CapturedField]:
    """Return the allele fields of a `column` of variant IDs that end in REF, then ALT."""
    return {
        "effect_allele": CapturedField(column, POSITIONAL_ID_PATTERNS["alt"]),
        "other_allele": CapturedField(column, POSITIONAL_ID_PATTERNS["ref"]),
    }


FORMATS = (
    SumstatsFormat(
        "GWAS-VCF",
        "chrom pos id ref alt info format",
        {
            **_ALT,
            "aliases": CapturedField("info", r"(?:^|;)RSID=([^;]+)"),
            "beta": VcfField("ES"),
            "se": VcfField("SE"),
            "z": VcfField("EZ"),
            "neg_log10_p": VcfField("LP"),
            "eaf": VcfField("AF"),
            "n": VcfField("SS NS"),
            "cases": VcfField("NC"),
            "info": VcfField("SI"),
        },
    ),
    SumstatsFormat(
        "GWAS Catalog, harmonised, before GWAS-SSF",
        "hmeffectallele hmotherallele",
        {
            **_HARMONISED_VARIANT,
            "effect_allele": "hmeffectallele",
            "other_allele": "hmotherallele",
            "eaf": "hmeffectallelefrequency",
            "beta": "hmbeta",
            "odds_ratio": "hmoddsratio",
            "ci_low": "hmcilower",
            "ci_high": "hmciupper",
            **dict.fromkeys(("z", "eaf_cases", "eaf_controls")),
        },
        rules=(_HARMONISED_RULE,),
        build="GRCh38",
        submitted_format=SumstatsFormat(
            "GWAS Catalog, harmonised, read from its submitted alleles and effects",
            "",
            _HARMONISED_VARIANT,
            rules=(_HARMONISED_RULE,),
            build="GRCh38",
        ),
    ),
    SumstatsFormat(
        "GWAS Catalog associations",
        "strongestsnpriskallele snps",
        {
            "rsid": "snps",
            "place": "snps",
            "pos": "chrpos",
            "effect_allele": CapturedField("strongestsnpriskallele", ALLELE_SUFFIX),
            "direction": "95citext",
            "trait": "diseasetrait",
        },
        rules=(RowRule("snps", r"^[^;,\s]+$", "the row is for a haplotype or an interaction"),),
        build="GRCh38",
    ),
    SumstatsFormat(
        "GWAS-SSF, harmonised",
        "basepairlocation effectallele hmcode",
        build="GRCh38",
        chromosomes=_SSF_CHROMOSOMES,
    ),
    SumstatsFormat(
        "GWAS-SSF", "chromosome basepairlocation effectallele", chromosomes=_SSF_CHROMOSOMES
    ),
    SumstatsFormat(
        "FinnGen, first releases",
        "chrom pos ref alt rsids sebeta maf mafcases",
        {**_ALT, "eaf": "maf"},  # Despite its name, it is the frequency of alt.
        build="GRCh38",
    ),
    SumstatsFormat("FinnGen", "chrom pos ref alt rsids sebeta afalt|mlogp", _ALT, build="GRCh38"),
    SumstatsFormat(
        "Neale lab UK Biobank",
        "variant ncompletesamples ytx tstat",
        {"rsid": "rsid", **_capture_alleles("variant")},
        build="GRCh37",
        note=_LINEAR_SCALE_NOTE,
    ),
    SumstatsFormat("Pan-UK Biobank", r"chr pos ref alt lowconfidence\w+", _ALT, build="GRCh37"),
    SumstatsFormat(
        "FinnGen, GBMI or COVID-19 HGI meta-analysis",
        "chr pos ref alt (?:all)?invvarmetabeta",
        {
            **_ALT,
            "beta": "(?:all)?invvarmetabeta",
            "se": "(?:all)?invvarmetasebeta",
            "p": "(?:all)?invvarmetap",
            "eaf": "allmetaaf",
            "cases": "allinvvarmetacases|ncase",
            "controls": "allinvvarmetacontrols|nctrl",
        },
    ),
    SumstatsFormat("PheWeb", "chrom pos ref alt pval sebeta", {**_ALT, "info": "r2"}),
    SumstatsFormat(
        "eQTL Catalogue",
        "moleculartraitid variant beta se pvalue",
        {"place": "variant", **_capture_alleles("variant")},
        build="GRCh38",
    ),
    SumstatsFormat(
        "GTEx or tensorQTL",
        "variantid slope slopese pvalnominal",
        _capture_alleles("variantid"),
        has_molecular_traits=True,
    ),
    SumstatsFormat("eQTLGen", "snp assessedallele zscore gene", has_molecular_traits=True),
    SumstatsFormat(
        "EPACTS",
        "chrom beg|begin end markerid ns",
        {"pos": "beg|begin", "n": "ns", **_capture_alleles("markerid")},
    ),
    SumstatsFormat(
        "Rvtests or GLGC",
        "ref alt pooledaltaf|alteffsize",
        {**_ALT, "beta": "effectsize|alteffsize", "n": "n|ninformative"},
    ),
    SumstatsFormat(
        "PLINK 2",
        "id a1 obsct",
        {"effect_allele": "a1", "other_allele": "omitted|ax"},
        rules=(_ADDITIVE_RULE, RowRule("errcode", r"^(\.|UNFINISHED)$", _FAILED_TEST)),
    ),
    SumstatsFormat(
        "PLINK 1 regression",
        "chr snp bp a1 test nmiss stat",
        {**_A1, "z": "stat", "n": "nmiss"},
        rules=(_ADDITIVE_RULE,),
    ),
    SumstatsFormat(
        "PLINK 1 association",
        "chr snp bp a1 fa fu a2",
        {**_A1, "eaf_cases": "fa", "eaf_controls": "fu"},
    ),
    SumstatsFormat("PLINK 1 meta-analysis", "snp a1 a2 n p pr q i", {**_A1, "n": None}),
    SumstatsFormat(
        "REGENIE",
        "chrom genpos allele0 allele1",
        {**_ALLELE1, "pos": "genpos"},
        rules=(_ADDITIVE_RULE, RowRule("extra", "^($|[^T])", _FAILED_TEST)),
    ),
    SumstatsFormat(
        "REGENIE, with --htp",
        "ref alt model effect lcieffect ucieffect aaf",
        {**_ALT, "info": CapturedField("info", r"(?:^|;)INFO=([^;]+)")},
        rules=(_ADDITIVE_RULE,),
        counts_all_as_cases=True,
    ),
    SumstatsFormat(
        "BOLT-LMM",
        "allele1 allele0 pboltlmm(?:inf)?|plinreg",
        {**_ALLELE1, "p": "pboltlmminf pboltlmm plinreg"},
        note=_LINEAR_SCALE_NOTE,
    ),
    SumstatsFormat(
        "SAIGE", "allele1 allele2 a[cf]allele2 tstat|isspa|pvaluena", {**_ALLELE2, "z": None}
    ),
    SumstatsFormat("METAL", "markername allele1 allele2 effect stderr", _ALLELE1),
    SumstatsFormat(
        "METAL, by sample size",
        "markername allele1 allele2 weight|n zscore direction",
        {**_ALLELE1, "n": "weight|n"},
    ),
    SumstatsFormat("Ricopili daner", r"a1 a2 frqa\d+ frqu\d+", _A1),
    SumstatsFormat("PGC", "a1 a2 fcas fcon", _A1),
    SumstatsFormat(
        "PGC, first releases",
        "snpid hg18chr|hg19chrc a1 a2 or",
        {**_A1, "chrom": "hg18chr|hg19chrc"},
    ),
    SumstatsFormat(
        "MTAG",
        "a1 a2 mtagbeta",
        {**_A1, "beta": "mtagbeta", "se": "mtagse", "z": "mtagz", "p": "mtagpval"},
    ),
    SumstatsFormat("fastGWA", "chr snp pos a1 a2 n af1 beta se p", _A1),
    SumstatsFormat("GCTA-COJO", "snp a1 a2 freq b se p n", _A1, optional_columns=""),
    SumstatsFormat("GCTA-COJO", "a1 a2", _A1, suffix=".ma"),
    SumstatsFormat("GCTA-MLMA", "chr snp bp a1 a2 freq b se p", _A1, optional_columns=""),
    SumstatsFormat("LDSC", "snp a1 a2 z n", _A1, optional_columns="frq"),
    SumstatsFormat("GIANT", "snp a1 a2 freq1hapmap b se", _A1),
    SumstatsFormat("GIANT", "markername allele1 allele2 freqallele1hapmapceu", _ALLELE1),
    SumstatsFormat(
        "GLGC 2013", "snphg19 rsid a1 a2 beta", {**_A1, "place": "snphg19"}, build="GRCh37"
    ),
    SumstatsFormat("GEMMA", "rs ps allele1 allele0", {**_ALLELE1, "pos": "ps"}),
    SumstatsFormat(
        "GWAMA",
        "rsnumber referenceallele otherallele nstudies",
        # Its OR_se is (OR - lower limit) / 1.96, which is not a standard error on either scale.
        {"effect_allele": "referenceallele", "se": "se"},
    ),
    SumstatsFormat(
        "SNPTEST",
        "allelea alleleb frequentistaddbeta1",
        {
            "effect_allele": "alleleb",
            "other_allele": "allelea",
            "beta": "frequentistaddbeta1",
            "se": "frequentistaddse1",
            "p": "frequentistaddpvalue",
            "n": "alltotal",
        },
    ),
    SumstatsFormat(
        "TwoSampleMR", "snp betaexposure effectalleleexposure", default_subset="exposure"
    ),
    SumstatsFormat("TwoSampleMR", "snp betaoutcome effectalleleoutcome", default_subset="outcome"),
    SumstatsFormat("a table with named columns", ""),
)
