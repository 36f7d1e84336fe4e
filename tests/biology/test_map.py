"""Positional, eQTL and chromatin interaction mapping."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.annotation import THREE_GENES, read_chr22, simulate_annotated_study
from tests.support.sumstats import call_without_warnings, write_panel
from tests.support.tables import read_tsv


def map_positions(positions, genes=THREE_GENES, **options):
    """Map A/G variants at `positions` on chromosome 1."""
    variants = pl.DataFrame({"pos": positions}).with_columns(
        chrom=1, a1=pl.lit("A"), a2=pl.lit("G")
    )
    return call_without_warnings(
        mm.biology.map, mm.read_signals(variants), genes=mm.read_genes(genes), **options
    )


def test_genes_of_height_loci_match_the_reference(reference):
    panel, genes, height = read_chr22(reference)
    loci = call_without_warnings(mm.genetics.loci, height, ld=panel)
    expected = read_tsv(reference / "genetics/ld/height_loci.tsv")["POSITIONAL_GENES"]
    result = mm.biology.map(loci, genes=genes)
    assert set(result.genes["symbol"]) == set(expected.drop_nulls().str.split(";").explode())
    assert result.provenance.options["build"] == "GRCh37"
    assert set(result.background["chrom"]) == {"22"}


def test_genes_on_another_build_are_rejected(reference):
    panel, genes, height = read_chr22(reference)
    loci = call_without_warnings(mm.genetics.loci, height, ld=panel)
    shifted = genes.table.filter(chrom="22").with_columns(pl.col("start", "end") - 600_000)
    message = r"builds are mixed.*GRCh37.*GRCh38"
    with pytest.raises(mm.InputError, match=message):
        mm.biology.map(loci, genes=mm.read_genes(shifted))
    with pytest.raises(mm.InputError, match=message):
        mm.biology.genes(height, ld=panel, genes=mm.read_genes(shifted))


def test_window_includes_its_ends():
    result = map_positions([89_999, 90_000, 330_000, 330_001])
    expected = [("FWD", 90_000, 10_000), ("REV", 330_000, 10_000)]
    assert result.evidence["symbol", "pos", "distance"].rows() == expected
    assert result.variants["n_genes"].to_list() == [0, 1, 1, 0]


def test_eqtls_are_filtered_by_alleles_tissue_and_fdr():
    rows = [
        (1, 1, "G", "A", "REV", 0.01, "liver"),
        (1, 2, "A", "C", "REV", 0.01, "liver"),
        (1, 3, "A", "G", "REV", 0.05, "liver"),
        (1, 4, "A", "G", "FWD", 0.01, "brain"),
    ]
    table = pl.DataFrame(rows, ["chr", "pos", "a1", "a2", "gene", "fdr", "tissue"], orient="row")
    eqtls = mm.read_eqtls(table)
    all_tissues = map_positions([1, 2, 3, 4], eqtl=eqtls)
    assert all_tissues.evidence["pos"].sort().to_list() == [1, 4]
    liver = map_positions([1, 2, 3, 4], eqtl=eqtls, tissues=["Liver"])
    assert liver.genes["symbol", "tissues"].rows() == [("REV", "liver")]
    with pytest.raises(mm.InputError, match="no tissue named 'lung'"):
        map_positions([1], eqtl=eqtls, tissues=["lung"])
    with pytest.raises(mm.InputError, match="fdr, since it has p-values"):
        mm.read_eqtls(table.rename({"fdr": "p"}))


def test_gtex_requires_a_gene_map_and_the_same_build(tmp_path):
    path = tmp_path / "Liver.v8.signif_variant_gene_pairs.txt"
    path.write_text(
        "variant_id\tgene_id\tpval_nominal\tpval_nominal_threshold\n"
        "chr1_1_A_G_b38\tENSG00000000012.7\t1e-9\t1e-5\n"
        "chr1_2_A_G_b38\tENSG00000000012.7\t1e-3\t1e-5\n"
    )
    eqtls = mm.read_eqtls(path)
    identifiers = pl.DataFrame({"ensembl_gene_id": ["ENSG00000000012"], "symbol": ["rev"]})
    gene_map = mm.read_gene_map(identifiers)
    result = map_positions([1, 2], eqtl=eqtls, gene_map=gene_map)
    assert result.evidence["gene", "pos", "tissue"].rows() == [("12", 1, "Liver")]
    with pytest.raises(mm.InputError, match=r"Only 0 of the 1 genes.*Ensembl gene ids.*`gene_map`"):
        map_positions([1], eqtl=eqtls)

    grch37_path = tmp_path / "NCBI37.3.gene.loc"
    THREE_GENES.write_csv(grch37_path, separator="\t", include_header=False)
    with pytest.raises(mm.InputError, match="builds are mixed"):
        map_positions([1], grch37_path, eqtl=eqtls, gene_map=gene_map)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (99_000, 99_750, ["FWD"]),
        (99_000, 99_749, []),
        (100_500, 101_000, ["FWD"]),
        (100_501, 101_000, []),
        (320_250, 321_000, ["REV"]),
        (319_000, 319_499, []),
        (299_900, 300_100, []),
    ],
)
def test_interaction_must_overlap_a_promoter_with_either_anchor(start, end, expected):
    header = ["chr1", "start1", "end1", "chr2", "start2", "end2", "FDR"]
    non_significant = (1, 5, 9, 1, 1, 400_000, 1e-6)
    for row in ((1, 5, 9, 1, start, end, 1e-7), (1, start, end, 1, 5, 9, 1e-7)):
        table = pl.DataFrame([row, non_significant], header, orient="row")
        result = map_positions([9], chromatin=mm.read_interactions(table))
        assert result.genes["symbol"].to_list() == expected


def test_clusters_map_to_their_simulated_pathways(tmp_path):
    study, annotation = simulate_annotated_study()
    panel = write_panel(tmp_path / "panel", study.variants, np.vstack(list(study.calls())))
    labels = dict(study.variants[10::20].drop_nulls("cluster")["rsid", "cluster"].iter_rows())
    result = call_without_warnings(
        mm.biology.map, labels | {"rs0": 1}, genes=mm.read_genes(annotation.genes), ld=panel
    )
    assert dict(result.variants["reason"].drop_nulls().value_counts().iter_rows()) == {
        "the variant is junk": 10,
        "the variant is absent from the LD panel": 1,
    }
    assert result.variants["n_in_ld"].max() > 5

    sets = mm.read_gene_sets(annotation.sets)
    enrichment = call_without_warnings(mm.biology.enrich, result, sets=sets)
    expected = [(cluster, f"cluster {cluster}") for cluster in "1234"]
    assert enrichment.unique["cluster", "set"].rows() == expected

    saved_lists = mm.read_gene_lists(mm.save(result, tmp_path / "map", report=False))
    enrichment_from_disk = call_without_warnings(mm.biology.enrich, saved_lists, sets=sets)
    assert enrichment_from_disk.both.equals(enrichment.both)
