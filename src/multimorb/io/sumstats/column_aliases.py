"""The column names under which each field occurs, in any format.

A column is matched by its key: the lower-case letters and digits of its name. Each field has a
space-separated list of regular expressions on keys. If two columns match one field, the earlier
pattern takes precedence.
"""

import re
from functools import lru_cache

from multimorb.data.name_matching import normalise_name

_BUILD = r"(?:grch3[678]|hg1[89]|hg38|b(?:uild)?3[678])"
_CI = "(?:95)?(?:ci|confidenceinterval)(?:95)?"
_RATIO = "(?:or|oddsratio|hr|hazardratio)"
_FREQ = "(?:freq|frq|frequency|af)"
_EFFECT = "(?:effect|eff|tested|test|coded|assessed|risk|effective|inc)"
_OTHER = "(?:other|non|noneffect|noneff|noncoded|nonrisk|noeffect|baseline|dec)"
_P = "p(?:val|value)?"
_CHROM = "chr(?:om|omosome)?"
_POS = "(?:pos|position|bp|basepair|bppos)"
_LOG_RATIO = f"(?:log|ln){_RATIO}"
_SE = "(?:se|standarderror|stderr|stderror)"
#: A template for either limit of a confidence interval.
_CI_LIMIT = (
    f"(?:{_RATIO}|beta|effect)?(?:{_CI}{{side}}|{{side}}{_CI}"
    "|{letter}95|95{letter}|{letter}c[il]|{word}(?:95|limit|bound)?)(?:effect)?"
)

#: Names such as "OR or BETA", for a column that may be on either scale.
EITHER_SCALE_PATTERN = f"{_RATIO}(?:or)?beta|beta(?:or)?{_RATIO}"

#: A field without patterns is used only if the user maps it, or if validation infers it. `place`
#: is a chromosome and position in one cell, and `margin` is half of a 95% confidence interval.
FIELD_PATTERNS: dict[str, str] = {
    "rsid": "rsids? rs(?:number|num|snp|name)? dbsnp(?:rs)?(?:id)? snp snp(?:id|name|rsid) "
    "(?:lead|index|top|sentinel)(?:snp|variant|rsid) markername marker(?:id)? id variantid "
    "variant(?:name)? name",
    "aliases": "aliases",
    "variant_name": "variantname",
    "place": f"{_CHROM}(?:pos|position|bp)(?:refalt|id)?{_BUILD}? variant variantid varid snpid "
    "cptid markername marker(?:id)? snp id location",
    "chrom": f"{_CHROM}(?:name|id)?{_BUILD}? {_BUILD}chr snpchr",
    "pos": f"basepairlocation {_POS}(?:bp)?{_BUILD}? {_BUILD}{_POS} chrposition snp(?:pos|bp)",
    "effect_allele": f"{_EFFECT}allele(?:ea|a[12])? ea (?:a|allele)[12]?effect(?:allele)?",
    "other_allele": f"{_OTHER}allele(?:nea|oa|a[012])? nea oa "
    f"(?:a|allele)[012]?{_OTHER}(?:allele)?",
    "eaf": f"eaf {_EFFECT}(?:allele)?{_FREQ} {_FREQ}{_EFFECT}(?:allele)?(?:in\\w+)? ea{_FREQ} "
    f"eaf(?:a1|ukb|hrc) {_FREQ}",
    "eaf_percent": "",
    "eaf_cases": f"e?{_FREQ}cases? cases?{_FREQ} fcas frqa\\d+",
    "eaf_controls": f"e?{_FREQ}(?:controls?|ctrls?) controls?{_FREQ} fcon frqu\\d+",
    "beta": f"beta b {_LOG_RATIO} logodds effect(?:size|estimate)? estimate betacoefficient "
    f"slope {EITHER_SCALE_PATTERN}",
    "odds_ratio": _RATIO,
    "se": f"se {_SE} {_SE}(?:of)?(?:beta|{_LOG_RATIO}) (?:beta|{_LOG_RATIO}){_SE} {_RATIO}se "
    "slopese",
    "se_of_ratio": "",
    "variance": "varbeta",
    "margin": "",
    "ci_low": _CI_LIMIT.format(side="(?:lower|low|lo|l)", word="lower", letter="l"),
    "ci_high": _CI_LIMIT.format(side="(?:upper|high|hi|up|u)", word="upper", letter="u"),
    "z": "z z(?:score|stat|value|statistic) t(?:stat|statistic|value) zortstat",
    "p": f"{_P} p(?:wald|meta|gc|dgc|gwas) (?:meta|gc|gwas){_P} pvalnominal",
    "neg_log10_p": f"(?:neg|minus|m|n)?log(?:10)?{_P} lp",
    "ln_p": f"ln{_P}",
    "n": "n samplesize totalsamplesize n(?:total|tot|samples?|analy[sz]ed|completesamples) totaln "
    "numsamples obsct nrsamples",
    "cases": "(?:n|num|total)?cases? nca ncas casen casestotal",
    "controls": "(?:n|num|total)?(?:controls?|ctrls?) nco ncon controln controlstotal",
    "info": "info (?:imp|imputation)?info(?:score)? machr(?:2|sq) rsq",
    "direction": "",
    "build": "(?:genome)?(?:build|assembly)",
    "trait": "(?:trait|phenotype)(?:name)? exposure outcome traitid pheno(?:code)? diseasetrait "
    "idexposure endpoint studyaccession tissue celltype metabolite",
    "gene": "moleculartraitid phenotypeid probe(?:id)? seqid geneid gene gene(?:name|symbol) ensg "
    "ensembl(?:gene)?id protein(?:name|id)? transcriptid assay",
}
#: The patterns of `gene` that always denote a measured trait, and never an annotation.
MOLECULAR_TRAIT_PATTERNS = "moleculartraitid phenotypeid probe(?:id)? seqid"
#: The patterns of a column that gives the sign of unsigned effects.
DIRECTION_PATTERNS = f"(?:effect)?direction(?:ofeffect)? (?:beta|effect)?sign {_CI}(?:text)?"

#: Further patterns for analyses that ignore signs, in which a minor allele frequency suffices.
UNSIGNED_PATTERNS: dict[str, str] = {"eaf": f"maf minor(?:allele)?{_FREQ}"}

#: The non-numeric fields. `ref` and `alt` are the two alleles, either of which may be the effect
#: allele. `eaf_allele` is the allele that the frequency refers to.
TEXT_FIELDS = {
    "rsid",
    "aliases",
    "variant_name",
    "direction",
    "place",
    "chrom",
    "effect_allele",
    "other_allele",
    "ref",
    "alt",
    "eaf_allele",
    "build",
    "trait",
    "gene",
}

#: Allele columns whose names give no role, each with the pattern of that allele's frequency.
ALLELE_PATTERNS: dict[str, str] = {
    "(?:a|al|allele)1": f"(?:a|allele)1{_FREQ}|{_FREQ}(?:a|allele)?1(?:hapmap\\w*|1000g\\w*)?",
    "(?:a|al|allele)2": f"(?:a|allele)2{_FREQ}|{_FREQ}(?:a|allele)?2",
    "(?:a|allele)0": f"(?:a|allele)0{_FREQ}",
    "allelea": "",
    "alleleb": "",
    "ref(?:erence)?(?:allele)?": f"ref{_FREQ}|{_FREQ}ref",
    "alt(?:ernate|ernative)?(?:allele)?1?": f"(?:pooled)?alt{_FREQ}|{_FREQ}alt|aaf",
    "minor(?:allele)?": f"maf|minor(?:allele)?{_FREQ}",
    "major(?:allele)?": "",
    "riskallele": "raf",
}

_NUMBER = r"[-−–+]?\d*[.,]?\d+(?:[eE][-−–+]?\d+)?"
_DASH = r"\s*(?:to|[-−–—;,:])\s*"
_LEADING_NUMBER = rf"^\s*({_NUMBER})"
_LOWER_LIMIT = rf"({_NUMBER}){_DASH}{_NUMBER}[\s)\]*]*$"
_UPPER_LIMIT = rf"{_NUMBER}{_DASH}({_NUMBER})[\s)\]*]*$"
_INTERVAL = {"ci_low": r"(?:^|[\s(\[])" + _LOWER_LIMIT, "ci_high": r"(?:^|[\s(\[])" + _UPPER_LIMIT}
#: Columns that combine fields, as in journal tables, with the pattern that captures each field.
COMBINED_PATTERNS: dict[str, dict[str, str]] = {
    f"(?:alleles?)?(?:ea|{_EFFECT}(?:allele)?)(?:oa|nea|{_OTHER})(?:alleles?)?": {
        "effect_allele": r"^([^/]+)/",
        "other_allele": r"/([^/]+)$",
    },
    f"{_RATIO}{_CI}": {"odds_ratio": _LEADING_NUMBER, **_INTERVAL},
    f"(?:beta|effect){_CI}": {"beta": _LEADING_NUMBER, **_INTERVAL},
    "(?:beta|effect)se": {"beta": _LEADING_NUMBER, "se": rf"[(±]\s*({_NUMBER})"},
    _CI: _INTERVAL,
}

#: Captures the label of one of several sets of columns, such as EUR in beta_EUR or EUR_beta.
SET_LABEL = re.compile(
    r"(?i)(?:beta|or|odds.ratio|z)[\s._-]+(?P<suffix>.+)"
    r"|(?P<prefix>.+?)[\s._-]+(?:beta|or|odds.ratio)"
)
_ANY_FIELD_KEY = re.compile(
    "|".join(
        [
            *" ".join(FIELD_PATTERNS.values()).split(),
            *ALLELE_PATTERNS,
            *COMBINED_PATTERNS,
            *filter(None, ALLELE_PATTERNS.values()),
        ]
    )
)
#: A line that is split at the wrong separator is one long name, which may start like a valid one.
_MAX_NAME_LENGTH = 59


def to_column_key(name: str) -> str:
    """Reduce a column name to lower-case letters and digits: "LOG(OR)_SE" gives "logorse"."""
    return re.sub("[^a-z0-9]", "", name.casefold().replace("β", "beta"))


def is_field_name(name: str) -> bool:
    """Return whether the entire `name` matches the pattern of any field."""
    return _ANY_FIELD_KEY.fullmatch(to_column_key(name)) is not None


@lru_cache(maxsize=4096)
def is_recognised_column(name: str) -> bool:
    """Return whether `name` is the name of a field, optionally followed by a set's label."""
    if len(name) > _MAX_NAME_LENGTH:
        return False
    stem, _, _ = normalise_name(name).rpartition("_")
    return is_field_name(name) or (" " not in name.strip() and is_field_name(stem))
