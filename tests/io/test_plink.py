"""Reading of PLINK 1 and PLINK 2 filesets."""

import numpy as np
import pgenlib
import polars as pl
import pytest

import multimorb as mm
from tests.support.ld_panel import CALLS, HAPLOTYPES, N_SAMPLES, RSIDS, VARIANTS, compute_pairwise_r
from tests.support.reference_implementations import compute_haplotype_r
from tests.support.sumstats import write_panel


def write_pgen(prefix, haplotypes, alt_alleles):
    sample_lines = "".join(f"p{i}\tNA\n" for i in range(N_SAMPLES))
    prefix.with_suffix(".psam").write_text(f"#IID\tSEX\n{sample_lines}")
    variant_lines = "".join(
        f"chr1\t{1000 * number}\trs{number}\tG\t{alt}\t.\n"
        for number, alt in enumerate(alt_alleles, 1)
    )
    header = "##source=test\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n"
    prefix.with_suffix(".pvar").write_text(header + variant_lines)
    path = bytes(prefix.with_suffix(".pgen"))
    with pgenlib.PgenWriter(path, N_SAMPLES, len(alt_alleles), allele_ct_limit=3) as writer:
        for alleles, alt in zip(haplotypes, alt_alleles, strict=True):
            allele_codes = np.sort(alleles.T).ravel().astype(np.int32)
            writer.append_alleles(allele_codes, allele_ct=alt.count(",") + 2)
    return mm.read_genotypes(prefix)


def test_multiallelic_pgen_matches_bed_for_each_allele(tmp_path):
    haplotypes = HAPLOTYPES.copy()
    haplotypes[3] *= 2  # The second alternative allele is the one in LD.
    haplotypes[3, 0, :5] = np.maximum(haplotypes[3, 0, :5], 1)
    pgen = write_pgen(tmp_path / "p", haplotypes, ["A"] * 3 + ["T,A"] + ["A"] * 6)
    bed = write_panel(tmp_path / "b", VARIANTS, HAPLOTYPES.sum(axis=1))
    pairs = mm.genetics.ld(RSIDS, ld=pgen).pairs
    assert pairs.filter(allele="A", partner_allele="A").equals(mm.genetics.ld(RSIDS, ld=bed).pairs)
    assert len(pairs) == 55


@pytest.mark.parametrize(
    "name", ["", "ref", "ref.", "ref.chr", "ref.chr{chr}", "ref.chr*.bed", "ref.chr@"]
)
def test_filesets_split_by_chromosome_form_one_panel(name, tmp_path):
    for chrom, rows in (("2", slice(0, 4)), ("10", slice(4, 7)), ("X", slice(7, 10))):
        variants = VARIANTS[rows].with_columns(chrom=pl.lit(chrom))
        write_panel(tmp_path / f"ref.chr{chrom}", variants, CALLS[rows])
    pairs = mm.genetics.ld(RSIDS, ld=mm.read_genotypes(tmp_path / name)).pairs
    assert len(pairs) == 6 + 3 + 3
    assert pairs["r"][-1] == pytest.approx(compute_haplotype_r(CALLS[8], CALLS[9]), abs=2e-5)


def test_directory_with_multiple_panels_is_rejected(tmp_path):
    for name in ("EUR", "AFR"):
        write_panel(tmp_path / name, VARIANTS, CALLS)
    with pytest.raises(mm.InputError, match="several panels: AFR and EUR"):
        mm.read_genotypes(tmp_path)


@pytest.mark.parametrize(
    ("extension", "corrupt", "message"),
    [
        (".bed", lambda data: data[:-1], "length does not fit"),
        (".bed", lambda data: data[:-38], "length does not fit"),
        (".bed", lambda data: b"1\t2\t" + data, "not a PLINK .bed"),
        (".bim", lambda data: data[: data.index(b"\n") + 1], "length does not fit"),
        (".bim", lambda data: data[:-5], "Line 10 has 4 values"),
        (".fam", lambda data: data[: data.index(b"p100")], "length does not fit"),
        (".fam", lambda data: b"", "empty"),
        (".pgen", lambda data: data[:-20], "length does not fit"),
        (".pgen", lambda data: b"", "length does not fit"),
        (".psam", lambda data: data[:-8], "length does not fit"),
        (".pvar", lambda data: data[: data.index(b"chr1\t9000")], "length does not fit"),
    ],
)
def test_corrupt_fileset_is_rejected(extension, corrupt, message, tmp_path):
    if extension.startswith(".p"):
        write_pgen(tmp_path / "p", HAPLOTYPES, ["A"] * 10)
    else:
        write_panel(tmp_path / "p", VARIANTS, CALLS)
    path = tmp_path / f"p{extension}"
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(mm.InputError, match=message):
        compute_pairwise_r(mm.read_genotypes(tmp_path / "p"), RSIDS[:2])


def test_missing_sample_file_is_named(tmp_path):
    write_panel(tmp_path / "p", VARIANTS, CALLS)
    (tmp_path / "p.fam").unlink()
    with pytest.raises(mm.InputError, match=r"p\.fam is missing"):
        mm.read_genotypes(tmp_path / "p")
