"""A minimal valid file of every kind that multimorb reads, each with its reader."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import h5py
import numpy as np
import polars as pl

import multimorb as mm
from multimorb.data.sumstats import ScanStatistics
from multimorb.io.ld_blocks import read_ld_blocks
from tests.support.genotypes import write_bgen_file
from tests.support.snapshots import to_snapshot
from tests.support.sumstats import capture_warnings

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


class SampleFile(NamedTuple):
    """An input file, the function that reads its path, and the other files in its directory."""

    name: str
    data: bytes
    read: Callable[[Path], Any]
    companion_files: Mapping[str, bytes] = {}

    def write_files(self, directory, data=None):
        """Write the companion files and the file, with `data` if passed, and return its path."""
        directory.mkdir(exist_ok=True)
        contents = {**self.companion_files, self.name: self.data if data is None else data}
        for name, content in contents.items():
            (directory / name).write_bytes(content)
        return directory / self.name

    def read_snapshot(self, directory, data=None):
        """Write the files, read all their rows, and return a comparable snapshot of the result."""
        path = self.write_files(directory, data)
        with capture_warnings():
            return to_snapshot(self.read(path))


def make_workbook(rows, **other_sheets):
    """Return the bytes of an .xlsx file, in which numeric strings are stored as numbers."""
    import xlsxwriter

    buffer = io.BytesIO()
    options = {"strings_to_numbers": True, "strings_to_formulas": False, "in_memory": True}
    with xlsxwriter.Workbook(buffer, options) as workbook:
        for name, sheet_rows in {"Sheet1": rows, **other_sheets}.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(sheet_rows):
                sheet.write_row(row_index, 0, row)
    return buffer.getvalue()


def make_tsv(text):
    """Return TSV bytes from `text`, in which "|" separates rows and "~" is a space in a cell."""
    lines = ("\t".join(row.split()).replace("~", " ") + "\n" for row in text.split("|"))
    return "".join(lines).encode()


def _load_sample(relative_path, read, *companion_paths):
    """Return a `SampleFile` of files that are stored under `DATA_DIRECTORY`."""
    companion_files = {
        Path(path).name: (DATA_DIRECTORY / path).read_bytes() for path in companion_paths
    }
    path = DATA_DIRECTORY / relative_path
    return SampleFile(path.name, path.read_bytes(), read, companion_files)


def _make_document_sample(kind, **fields):
    document = {"format": f"multimorb {kind}", "format_version": 1, **fields}
    return SampleFile("stored.json", json.dumps(document, indent=1).encode(), mm.read_document)


def _make_bgen_files():
    with TemporaryDirectory() as directory:
        path = write_bgen_file(Path(directory, "p"), np.array([[0, 0.5, 2, 1], [1, 1.25, 0, 2]]))
        samples = b"ID_1 ID_2 missing sex\n0 0 0 D\nf1 a1 0 1\nf2 a2 0 2\nf3 a3 0 1\nf3 a4 0 2\n"
        return {"p.bgen": path.read_bytes(), "p.sample": samples}


def _make_ld_block_files():
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as hdf5_file:
        hdf5_file["blk_1/ldblk"] = [[1, 0.5], [0.5, 1]]
        hdf5_file["blk_1/snplist"] = [b"rs1", b"rs2"]
    snpinfo = make_tsv("CHR SNP BP A1 A2 MAF | 1 rs1 15000 A G 0.25 | 1 rs2 25000 C T 0.125")
    return {"snpinfo": snpinfo, "ld_chr1.hdf5": buffer.getvalue()}


def _read_ld_block_directory(path):
    reference = read_ld_blocks(path.parent)
    variants = reference.read_variants()
    return variants, list(reference.iter_blocks(variants))


def _read_cohort_directory(path):
    return mm.read_cohort(path.parent)


_Z_MATRIX = make_tsv(
    "snp bmi café ldl | rs1 6.1 -1.5 0.25 | rs2 -7.25 2.5 1.75 | rs3 8.5 0.75 -3.5"
)
_SE_MATRIX = make_tsv("snp bmi café ldl | rs1 0.1 0.5 0.25 | rs2 0.25 0.5 0.75 | rs3 0.5 0.75 0.5")
_TRAITS = make_tsv("trait n description | bmi 50000 Body~mass | café 21500 Cups | ldl 9000 LDL,~mg")
_BED_FILES = {
    "p.bed": bytes.fromhex("6c1b01e4bb2f"),
    "p.bim": make_tsv("1 rs1 0.5 15000 A G | 1 rs2 1.25 2500000 C T | 23 rs3 0 31000 T G"),
    "p.fam": b"f1 a1 0 0 1 -9\nf2 a2 0 0 2 -9\nf3 a3 0 0 1 -9\nf3 a4 a3 0 2 -9\n",
}
_PGEN_FILES = {
    "p.pgen": bytes.fromhex("6c1b02030000000400000040" + "1b8624"),
    "p.pvar": make_tsv(
        "#CHROM POS ID REF ALT | 1 15000 rs1 G A | 1 2500000 rs2 T C | X 31 rs3 G T"
    ),
    "p.psam": make_tsv("#FID IID SEX | f1 a1 1 | f2 a2 2 | f3 a3 1 | f3 a4 2"),
}
_LD_BLOCK_FILES = _make_ld_block_files()
_LD_SCORE_FILES = {
    "1.l2.ldscore": make_tsv(
        "CHR SNP BP L2 | 1 rs1 15000 1.25 | 1 rs2 25000 20.5 | 1 rs3 31000 3.5"
    ),
    "1.l2.M_5_50": b"12345\n",
}
_INTERVAL_FIELDS = {"targets": ["F32"], "bounds": [40, 70], "birth_onsets": True}
_WEIGHT_FIELDS = _INTERVAL_FIELDS | {
    "weights": {"I10": {"current": [0.5, 1], "previous": [0, 0.25]}}
}
_SCORING_FIELDS = {"max_parents": 8, "prior": "sparse", "ess": 1.0, "lags": 1}
_OMOP_PATHS = [
    f"cohorts/omop/{path.name}" for path in sorted((DATA_DIRECTORY / "cohorts/omop").iterdir())
]

SAMPLE_FILES = {
    "effects": SampleFile(
        "effects.tsv",
        make_tsv(
            "snp beta_x se_x n_x beta_café se_café | rs1 0.125 0.01 54000 -0.05 0.02"
            "| rs2 -0.25 0.02 53500 0.075 0.03 | rs3 0.5 0.015 54000 NA NA"
            "| rs4 0.75 0.01 1200 0.00015 0.04"
        ),
        mm.read_effects,
    ),
    "twosamplemr": _load_sample("sumstats/formats/twosamplemr_harmonised.csv", mm.read_effects),
    "correlation": SampleFile(
        "correlation.tsv",
        make_tsv("trait a café c | a 1 0.25 -0.1 | café 0.25 1 0.5 | c -0.1 0.5 1"),
        lambda path: mm.read_correlation(path, ["a", "café", "c"]),
    ),
    "ld matrix": SampleFile(
        "ld.tsv",
        make_tsv(
            "snp rs1_A_G rs2_C_T rs3_G_T | rs1_A_G 1 0.25 -0.1 | rs2_C_T 0.25 1 0.5"
            "| rs3_G_T -0.1 0.5 1"
        ),
        mm.read_ld_matrix,
    ),
    "rg": SampleFile(
        "rg.tsv", make_tsv("trait rg_x rg_y | a 0.25 -0.5 | café 0.75 NA | c 0.1 0.125"), mm.read_rg
    ),
    "rg pairs": SampleFile(
        "rg.tsv",
        make_tsv("p1 p2 rg se | x a 0.25 0.1 | x café -0.75 0.1 | y a 0.5 0.2"),
        mm.read_rg,
    ),
    "z": SampleFile("z.tsv", _Z_MATRIX, mm.read_z),
    "z with traits": SampleFile(
        "z.tsv", _Z_MATRIX, lambda path: mm.read_matrix(path.with_name("t"), z=path), {"t": _TRAITS}
    ),
    "se": SampleFile(
        "se.tsv",
        _SE_MATRIX,
        lambda path: mm.read_matrix(path.with_name("t"), beta=path.with_name("b"), se=path),
        {"t": _TRAITS, "b": _Z_MATRIX},
    ),
    "traits": SampleFile(
        "traits.tsv",
        _TRAITS,
        lambda path: mm.read_matrix(path, z=path.with_name("z")),
        {"z": _Z_MATRIX},
    ),
    "manifest": SampleFile(
        "manifest.tsv",
        make_tsv("file trait n | a.tsv café 21500 | b.tsv body~mass 50000 | a.tsv ldl 9000"),
        lambda path: [(trait.name, trait.table()) for trait in mm.read_traits(path)],
        dict.fromkeys(["a.tsv", "b.tsv"], make_tsv("rsid effect_allele beta se | rs1 A 0.5 0.1")),
    ),
    "clusters": SampleFile(
        "clusters.tsv", make_tsv("snp cluster | rs1 1 | rs2 2 | rs3 0 | rs4 2"), mm.read_clusters
    ),
    "named clusters": SampleFile(
        "clusters.tsv",
        make_tsv("id cluster | a1 early | a2 late~onset | a3 NA | a4 early"),
        lambda path: mm.read_clusters(path, words=True),
    ),
    **{
        f"gwas {name}": _load_sample(f"sumstats/formats/{name}", mm.read_sumstats)
        for name in (
            "gwas_ssf.tsv",
            "regenie_trait.regenie",
            "metal_stderr.tbl",
            "plink2.disease.glm.logistic",
            "gwas_vcf_v1_2.vcf",
        )
    },
    "wide cohort": _load_sample("cohorts/canonical_wide.csv", mm.read_cohort),
    "diagnoses": _load_sample(
        "cohorts/long/diagnoses_dotted.csv",
        lambda path: mm.read_cohort(path, people=path.with_name("people.csv")),
        "cohorts/long/people.csv",
    ),
    "people of a cohort": _load_sample(
        "cohorts/long/people.csv",
        lambda path: mm.read_cohort(path.with_name("diagnoses_dotted.csv"), people=path),
        "cohorts/long/diagnoses_dotted.csv",
    ),
    "biobank": _load_sample(
        "cohorts/ukb/first_occurrences.csv",
        lambda path: mm.read_cohort(
            path, map=path.with_name("field_map.csv"), end_date="2022-12-31"
        ),
        "cohorts/ukb/field_map.csv",
    ),
    "entry and death": SampleFile(
        "cohort.tsv",
        make_tsv(
            "id Age birth_year entry_age died E11 I10 | a1 65.5 1950 48.5 1 55.25 NA"
            "| a2 78.25 1945 61.25 0 NA 65.5"
        ),
        mm.read_cohort,
    ),
    "biobank hospital": SampleFile(
        "ukb.tsv",
        make_tsv(
            "eid p34 p52 p40000_i0 p41270 p41280_a0 p41280_a1"
            "| 1 1950 3 NA E119,I10 2004-03-15 1902-02-02 | 2 1945 7 2019-07-15 I251 2001-09-19 NA"
        ),
        mm.read_cohort,
    ),
    "finngen": _load_sample(
        "cohorts/finngen/detailed_longitudinal.tsv",
        lambda path: mm.read_cohort(path, people=path.with_name("people.tsv")),
        "cohorts/finngen/people.tsv",
    ),
    "endpoints": _load_sample(
        "cohorts/finngen/endpoint.tsv",
        lambda path: mm.read_cohort(path, map=path.with_name("endpoint_map.csv")),
        "cohorts/finngen/endpoint_map.csv",
    ),
    "code map": _load_sample(
        "cohorts/finngen/endpoint_map.csv",
        lambda path: mm.read_cohort(path.with_name("endpoint.tsv"), map=path),
        "cohorts/finngen/endpoint.tsv",
    ),
    "disease names": SampleFile(
        "names.tsv",
        make_tsv("disease name | F32 Depression | I10 High~pressure | J45 Asthme~sévère"),
        lambda path: (
            mm.read_cohort(DATA_DIRECTORY / "cohorts/canonical_wide.csv", names=path).names
        ),
    ),
    **{
        f"omop {Path(name).stem}": _load_sample(name, _read_cohort_directory, *_OMOP_PATHS)
        for name in _OMOP_PATHS
    },
    "omop concept_relationship": SampleFile(
        "concept_relationship.tsv",
        make_tsv("concept_id_1 concept_id_2 relationship_id | 2000000018 2000000099 Maps~to"),
        _read_cohort_directory,
        {Path(name).name: (DATA_DIRECTORY / name).read_bytes() for name in _OMOP_PATHS},
    ),
    "factors": SampleFile(
        "factors.tsv",
        make_tsv(
            "id bmi smoking | a1 21.5 never | a2 30.25 former | a3 NA never | a4 25.5 à~présent"
        ),
        mm.read_factors,
    ),
    "pheno": SampleFile(
        "pheno.tsv",
        make_tsv("FID IID y café | f1 a1 1.25 1 | f2 a2 -0.5 0 | f3 a3 NA 1 | f3 a4 2.75 0"),
        mm.read_phenotypes,
    ),
    "bare pheno": SampleFile(
        "pheno.txt", b"f1 a1 1.25\nf2 a2 -0.5\nf3 a3 NA\nf3 a4 2.75\n", mm.read_phenotypes
    ),
    "people": SampleFile("keep.txt", make_tsv("IID | a1 | a2 | 1000003"), mm.read_people),
    "bare people": SampleFile("keep.txt", b"f1 a1\nf2 a2\nf3 a3\n", mm.read_people),
    "variants": SampleFile("snps.txt", b"rs1\nrs22\nrs333\n", mm.read_variants),
    "placed variants": SampleFile(
        "snps.tsv",
        make_tsv(
            "chrom pos effect_allele other_allele | 1 15000 A G | 2 2500000 T C | X 31000 C G"
        ),
        mm.read_variants,
    ),
    **{
        name[2:]: SampleFile(name, data, mm.read_genotypes, fileset)
        for fileset in (_BED_FILES, _PGEN_FILES, _make_bgen_files())
        for name, data in fileset.items()
    },
    **{
        name: SampleFile(name, data, _read_ld_block_directory, _LD_BLOCK_FILES)
        for name, data in _LD_BLOCK_FILES.items()
    },
    "weights": SampleFile(
        "weights.tsv",
        make_tsv(
            "rsid chrom pos effect_allele other_allele weight | rs1 1 15000 A G 0.125"
            "| rs2 1 2500000 T C -0.00025 | rs3 X 31000 C G 0.5"
        ),
        mm.read_weights,
    ),
    "bare weights": SampleFile(
        "weights.txt", make_tsv("rs1 A 0.125 | rs2 T -0.00025 | rs3 C 0.5"), mm.read_weights
    ),
    **{
        kind: SampleFile(
            name, _LD_SCORE_FILES[name], lambda path: mm.read_ldscores(path.parent), _LD_SCORE_FILES
        )
        for kind, name in zip(("ld scores", "ld score count"), _LD_SCORE_FILES, strict=True)
    },
    "genes": SampleFile(
        "genes.tsv",
        make_tsv(
            "gene symbol chrom start end strand | 101 AAA1 1 15000 25000 +"
            "| 102 BB2 2 2500000 2600000 - | 103 C3 X 31000 32000 +"
        ),
        mm.read_genes,
    ),
    "gene.loc": SampleFile(
        "genes.loc",
        make_tsv("101 1 15000 25000 + AAA1 | 102 2 2500000 2600000 - BB2 | 103 X 31000 32000 + C3"),
        mm.read_genes,
    ),
    "gene bed": SampleFile(
        "genes.bed",
        make_tsv("chr1 14999 25000 AAA1 | chr2 2499999 2600000 BB2 | chrX 30999 32000 C3"),
        mm.read_genes,
    ),
    "gtf": SampleFile(
        "genes.gtf",
        make_tsv(
            'chr1 made gene 15000 25000 . + . gene_id~"G1";~gene_name~"AAA1";'
            '| chr1 made exon 15000 16000 . + . gene_id~"G1";~gene_name~"AAA1";'
            '| chr2 made gene 2500000 2600000 . - . gene_id~"G2";~gene_name~"BB2";'
        ),
        mm.read_genes,
    ),
    "gmt": SampleFile(
        "sets.gmt",
        make_tsv("first~set na AAA1 BB2 C3 | café na BB2 D4 | third,~last na C3 D4 E5 F6"),
        mm.read_gene_sets,
    ),
    "gene list": SampleFile(
        "list.tsv",
        make_tsv("cluster gene p | 1 AAA1 0.00025 | 1 BB2 0.5 | café AAA1 0.125 | café C3 1e-12"),
        mm.read_gene_lists,
    ),
    "bare genes": SampleFile("list.txt", b"AAA1\nBB2\nFTO\nD4\n", mm.read_gene_lists),
    "ranked genes": SampleFile(
        "list.rnk", make_tsv("AAA1 2.5 | BB2 -1.25 | C3 0.5"), mm.read_gene_lists
    ),
    "network": SampleFile(
        "links.txt",
        b"protein1 protein2 combined_score\nAAA1 BB2 900\nBB2 C3 150\nC3 D4 750\nD4 E5 999\n",
        mm.read_network,
    ),
    "bare network": SampleFile(
        "links.tsv", make_tsv("AAA1 BB2 0.9 | BB2 C3 0.15 | C3 D4 0.75"), mm.read_network
    ),
    "gene map": SampleFile(
        "map.tsv",
        make_tsv("entrez symbol ensembl | 1010 AAA1 ENSG01 | 20200 BB2 ENSG02 | 103 C3 ENSG03"),
        mm.read_gene_map,
    ),
    "signals": SampleFile(
        "signals.tsv",
        make_tsv("snp chrom pos cluster | rs1 1 15000 1 | rs2 2 2500000 2 | rs3 X 31000 0"),
        mm.read_signals,
    ),
    "eqtls": SampleFile(
        "eqtls.tsv",
        make_tsv(
            "chr pos gene tissue fdr | 1 15000 AAA1 liver 0.00025"
            "| 2 2500000 BB2 whole~blood 0.5 | X 31000 C3 rétine 0.125"
        ),
        mm.read_eqtls,
    ),
    "coloc eqtls": SampleFile(
        "eqtls.tsv",
        make_tsv(
            "gene rsid chrom pos beta se | AAA1 rs1 1 15000 0.25 0.05"
            "| AAA1 rs2 1 25000 -0.5 0.125 | BB2 rs2 1 25000 0.125 0.1"
        ),
        lambda path: pl.concat(
            mm.read_sumstats(path, unsigned=True)
            .as_unsigned(genes=True)
            .scan_rows(None, ScanStatistics())
        ),
    ),
    "chromatin": SampleFile(
        "loops.tsv",
        make_tsv(
            "chr1 start1 end1 chr2 start2 end2 fdr | 1 15000 25000 1 95000 105000 0.00025"
            "| 2 2500000 2510000 2 2600000 2610000 0.5 | X 31000 32000 X 61000 62000 0.125"
        ),
        mm.read_interactions,
    ),
    "bedpe": SampleFile(
        "loops.bedpe",
        make_tsv("chr1 15000 25000 chr1 95000 105000 | chr2 2500000 2510000 chr2 2600000 2610000"),
        mm.read_interactions,
    ),
    "model": _make_document_sample(
        "trajectory model",
        mean=[0.25, 0.5],
        sd=[0.5, 1.5],
        centres=[[-0.5, -0.5], [1.5, 0.25]],
        low_confidence={"age_under": 40, "p_at_most": 0.625},
        **_WEIGHT_FIELDS,
    ),
    "latent model": _make_document_sample(
        "trajectory model",
        format_version=2,
        targets=["F32"],
        diseases=["F32"],
        checksum="abc",
        age_range=[0, 130],
        entry_range=None,
        washout=0,
        mortality=None,
        birth_trend={
            "slopes": {"F32": 0.01},
            "group_years": [1950, 1960],
            "cell_years": [1955] * 3,
        },
        age_cuts=[40],
        entry_cuts=[],
        person_years=[4000, 2500],
        washout_profile=[0.5, 1],
        proportions=[0.75, 0.25],
        loadings=[0.5],
        baseline=[[[0.002, 0.004, 0.1]]] * 3,
        ratios=[[[0.5, 0.75, 0.5]], [[2.5, 1.75, 2.5]]],
    ),
    "stored weights": _make_document_sample("trajectory weights", **_WEIGHT_FIELDS),
    "site relevance": _make_document_sample(
        "site relevance",
        checksum="abc",
        shared_checksum=None,
        runs_agreed=True,
        intervals_fitted=[True, True],
        recorded=["F32", "I10"],
        **_SCORING_FIELDS,
        **_WEIGHT_FIELDS,
    ),
    "shared diseases": _make_document_sample(
        "shared diseases", diseases=["I10", "J45"], **_INTERVAL_FIELDS, **_SCORING_FIELDS
    ),
    "site summary": _make_document_sample(
        "site summary",
        checksum="abc",
        weights_checksum="def",
        squares=[1.5, 2.5],
        groups=[{"n": 12, "mean": [0.25, 0.5]}, {"n": 30, "mean": [0, 1.5]}],
    ),
}
