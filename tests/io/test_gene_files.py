"""Readers of gene locations, lists, sets, networks and identifier tables."""

import gzip

import pytest

import multimorb as mm
from tests.support.annotation import THREE_GENES


def format_genes(template):
    """Return one line of `template` for each of `THREE_GENES`."""
    return "".join(
        template.format(**gene, bed_start=gene["start"] - 1) + "\n"
        for gene in THREE_GENES.iter_rows(named=True)
    )


GTF_TEMPLATE = (
    "chr{chrom}\tsource\tgene\t{start}\t{end}\t.\t{strand}\t.\t"
    'gene_id "{gene}"; gene_type "protein_coding"; gene_name "{symbol}";'
)
GFF3_TEMPLATE = (
    "{chrom}\te\tgene\t{start}\t{end}\t.\t{strand}\t.\tID=gene:{gene};Name={symbol};gene_id={gene}"
)
#: An exon and a copy on Y, which are ignored; a non-coding gene and one on a scaffold, excluded.
EXTRA_GTF_RECORDS = (
    'chr1\tsource\texon\t1\t9\t.\t+\t.\tgene_id "11";\n'
    'chr1\tsource\tgene\t1\t9\t.\t+\t.\tgene_id "14"; gene_type "lncRNA";\n'
    'chrY\tsource\tgene\t1\t9\t.\t+\t.\tgene_id "13_PAR_Y"; gene_type "protein_coding";\n'
    'KI270728.1\tsource\tgene\t1\t9\t.\t+\t.\tgene_id "15"; gene_type "protein_coding";\n'
)
LOCATION_FILES = {
    "gene.loc": format_genes("{gene}\t{chrom}\t{start}\t{end}\t{strand}\t{symbol}"),
    "titled.loc": "My genes\n\n" + format_genes("{gene} {chrom} {start} {end} {strand} {symbol}\r"),
    "genes.bed": "track name=genes\n"
    + format_genes("chr{chrom}\t{bed_start}\t{end}\t{gene}\t0\t{strand}"),
    "genes.csv": "Gene ID;Chr;Start;Stop;Strand\n"
    + format_genes("{gene};{chrom};{start};{end};{strand}"),
    "genes.gtf.gz": "##format: gtf\n" + format_genes(GTF_TEMPLATE) + EXTRA_GTF_RECORDS,
    "transcripts.gtf": format_genes(GTF_TEMPLATE.replace("\tgene\t", "\ttranscript\t")) * 2,
    "genes.gff3": "##gff-version 3\n" + format_genes(GFF3_TEMPLATE),
}


@pytest.mark.parametrize("name", LOCATION_FILES)
def test_every_location_format_gives_the_same_genes(tmp_path, name):
    content = LOCATION_FILES[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    actual = mm.read_genes(tmp_path / name)
    assert actual.table.drop("symbol").equals(THREE_GENES.drop("symbol"))
    assert sum(actual.left_out.values()) == (2 if name == "genes.gtf.gz" else 0)


@pytest.mark.parametrize(
    ("read_file", "text", "message"),
    [
        (mm.read_genes, "chr1\t5\t9\n", "need a column for gene"),
        (mm.read_genes, "A\t1\t9\t5\n", "starts after its end"),
        (mm.read_genes, "A\t1\t9\tfifty\n", "line 1.*not a position"),
        (mm.read_gene_sets, "a,b,c,d\n", "separated by tabs"),
        (mm.read_gene_sets, "a\t\tX\na\t\tY\n", "two different sets"),
        (mm.read_gene_lists, "gene\tp\nA\t2\n", "must be from 0 to 1, not 2"),
        (mm.read_gene_lists, "gene\tp\nA\t0.1\nA\t0.2\n", "line 3: A is repeated"),
        (mm.read_network, "protein1 protein2 combined_score\nA B 700\n", "no edge with a score"),
        (mm.read_gene_map, "A\nB\n", "two identifiers"),
        (mm.read_signals, "cluster\tbeta\n1\t2\n", "needs a column snp"),
    ],
)
def test_invalid_file_raises_with_the_cause(tmp_path, read_file, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(mm.InputError, match=message):
        read_file(tmp_path / "file")


@pytest.mark.parametrize("cell", ["1,004", "1 004", "1.004", "1004.0", "1.004E+03"])
def test_identifier_reformatted_as_a_number_is_restored(tmp_path, cell):
    (tmp_path / "file").write_text(f"gene\tp\n{cell}\t0.5\n2310009E13\t0.1\n")
    assert mm.read_gene_lists(tmp_path / "file").table["gene"].to_list() == ["1004", "2310009E13"]


def test_row_numbers_in_a_gene_map_are_not_identifiers(tmp_path):
    path = tmp_path / "map.csv"
    path.write_text('"","symbol","ensembl"\n"1","AAA1","ENSG01"\n"2","BB2","ENSG02"\n')
    assert mm.read_gene_map(path).table.rows() == [("AAA1", "ENSG01"), ("BB2", "ENSG02")]
