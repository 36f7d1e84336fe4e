"""Study-level metadata of a GWAS: its genome build, coordinate system and sample size."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from multimorb.base.errors import InputError
from multimorb.data.variants import GenomeBuild, parse_build_name
from multimorb.io import files
from multimorb.io.sumstats.column_aliases import to_column_key
from multimorb.io.sumstats.column_mapping import ColumnMapping
from multimorb.io.sumstats.options import ReadOptions
from multimorb.io.table.reader import TableReader

_MAX_SIDECAR_BYTES = 2**20
#: The normalised GWAS-SSF key of each sample size.
_SAMPLE_SIZE_KEYS = {"n": "samplesize", "cases": "casecount", "controls": "controlcount"}
#: In a file name, B37 is the ICD-10 code of candidiasis and not a genome build.
_ICD10_CODE = re.compile(r"(?<![A-Za-z])B3[678]")
_VCF_REFERENCE = re.compile(r'(?:assembly|##reference|##genomeReference)="?([^,>\n]+)')


class SsfMetadata(NamedTuple):
    """The fields of a GWAS-SSF metadata file that affect how its table is read.

    Attributes
    ----------
    assembly
        The genome assembly, or "".
    position_offset
        1 if the positions are 0-based, and otherwise 0.
    sample_sizes
        `n`, `cases` and `controls`, summed over the samples, where every sample states them.
    """

    assembly: str
    position_offset: int
    sample_sizes: dict[str, float]


def read_sidecar(path: Path | None) -> str:
    """Return the text of the -meta.yaml file of `path` or of its gzipped original, or ""."""
    if path is None:
        return ""
    for suffix in ("-meta.yaml", ".gz-meta.yaml"):
        sidecar_path = path.with_name(path.name + suffix)
        if sidecar_path.is_file():
            with files.open_file(sidecar_path) as stream:
                return stream.read(_MAX_SIDECAR_BYTES).decode(errors="replace")
    return ""


def read_ssf_metadata(path: Path | None) -> SsfMetadata:
    """Parse the -meta.yaml file of `path`. If there is none, every field is empty."""
    text = read_sidecar(path)
    if not text:
        return SsfMetadata(assembly="", position_offset=0, sample_sizes={})
    import yaml

    try:
        document = _normalise_keys(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"Its -meta.yaml file is not valid YAML ({cause}). Correct it, or download it again."
        ) from error
    assembly = document.get("genomeassembly")
    return SsfMetadata(
        assembly=assembly if isinstance(assembly, str) else "",
        position_offset=1 if document.get("coordinatesystem") == "0-based" else 0,
        sample_sizes=_sum_sample_sizes(document),
    )


def find_build(
    reader: TableReader,
    mapping: ColumnMapping,
    path: Path | None,
    options: ReadOptions,
    ssf_metadata: SsfMetadata,
) -> GenomeBuild | None:
    """Return the genome build from the most reliable source that names one."""
    head = reader.head
    locations = mapping.locations
    vcf_references = _VCF_REFERENCE.findall(reader.preamble)
    build_cell = locations["build"].read_values(head)[0] if "build" in locations else None
    column_names = [
        locations[field].get_name(head) for field in ("chrom", "pos") if field in locations
    ]
    declarations = [
        (options.build, "specified by the user"),
        (ssf_metadata.assembly, "from its metadata file"),
        (" ".join(vcf_references), "from its header"),
        (build_cell, "from its build column"),
        (" ".join(column_names), "from a column name"),
        (options.shared_options.build, "specified by the user"),
    ]
    indications = [
        (_ICD10_CODE.sub("", path.name) if path else None, "from its file name"),
        (mapping.format.build, f"the default for {mapping.format.name}"),
    ]
    for sources, is_declared in ((declarations, True), (indications, False)):
        for text, evidence in sources:
            if text and (name := parse_build_name(str(text).strip())):
                return GenomeBuild(name, evidence, is_declared)
    return None


def find_sample_sizes(
    reader: TableReader, mapping: ColumnMapping, ssf_metadata: SsfMetadata
) -> dict[str, float]:
    """Return the study-level `n`, `cases` and `controls`, as defaults for rows that lack them."""
    head = reader.head
    sizes = {} if mapping.selection.replaces_overall else dict(ssf_metadata.sample_sizes)
    beta_location = mapping.locations.get("beta")
    if beta_location and beta_location.vcf_keys:
        sizes |= _parse_vcf_sample_sizes(reader.preamble, head.names[beta_location.column])
    for field in ("cases", "controls"):
        location = mapping.locations.get(f"eaf_{field}")
        # Ricopili writes the counts in the names of the frequency columns, as in FRQ_A_21974.
        if location and (match := re.search(r"_(\d+)$", location.get_name(head))):
            sizes[field] = float(match[1])
    return sizes


def _normalise_keys(node: Any) -> dict[str, Any]:
    """Map the snake_case and the older camelCase keys of a YAML `node` to the same keys."""
    if not isinstance(node, dict):
        return {}
    return {to_column_key(str(name)): value for name, value in node.items()}


def _sum_sample_sizes(document: dict[str, Any]) -> dict[str, float]:
    """Sum each size over the `samples` of a GWAS-SSF document, or read it from the top level."""
    sample_nodes = document.get("samples")
    samples = [document]
    if isinstance(sample_nodes, list) and sample_nodes:
        samples = [_normalise_keys(node) for node in sample_nodes]
    sizes = {}
    for field, key in _SAMPLE_SIZE_KEYS.items():
        counts = [sample.get(key) for sample in samples]
        if all(isinstance(count, str) and re.fullmatch(r"\d+(\.0*)?", count) for count in counts):
            sizes[field] = sum(float(str(count)) for count in counts)
    if not (sizes.get("cases") and sizes.get("controls")):
        sizes.pop("cases", None)
        sizes.pop("controls", None)
    return sizes


def _parse_vcf_sample_sizes(preamble: str, sample_name: str) -> dict[str, float]:
    """Return the sizes in the ##SAMPLE line of `sample_name` in a GWAS-VCF header."""
    line = re.search(rf"##SAMPLE=<ID={re.escape(sample_name)},.*", preamble)
    totals = dict(re.findall(r"Total(Cases|Controls)=(\d+)", line[0] if line else ""))
    if "Controls" not in totals:
        return {}
    if float(totals.get("Cases", 0)):
        return {"cases": float(totals["Cases"]), "controls": float(totals["Controls"])}
    # OpenGWAS reports the sample size of a continuous trait as its number of controls.
    return {"n": float(totals["Controls"])}
