"""Rows with one more value than the header are read as R's row names only on evidence."""

import re

import pytest

import multimorb as mm
from multimorb.io.table.reader import open_table
from tests.support.sample_files import DATA_DIRECTORY, SAMPLE_FILES, make_workbook

MESSAGE = "the rows have more values than the header"
TABLE_KINDS = [
    *["effects", "correlation", "rg", "rg pairs", "z", "se", "traits", "manifest"],
    *["clusters", "named clusters", "gwas gwas_ssf.tsv", "gwas regenie_trait.regenie"],
    *["gwas metal_stderr.tbl", "wide cohort", "diagnoses", "people of a cohort", "biobank"],
    *["finngen", "endpoints", "code map", "disease names", "omop person"],
    *["omop condition_occurrence", "factors", "pheno", "people", "placed variants", "weights"],
    *["genes", "gene list", "network", "signals", "eqtls", "coloc eqtls", "chromatin"],
]
ROW_NUMBERINGS = {
    "consecutive": lambda count: range(1, count + 1),
    "subsetted": lambda count: range(7, 7 + 13 * count, 13),
    "reordered": lambda count: [*range(count, 0, -2), *range(count - 1, 0, -2)],
}


def split_sample(kind):
    lines = SAMPLE_FILES[kind].data.decode().splitlines()
    separator = next((candidate for candidate in "\t, " if candidate in lines[0]), "\t")
    return [line.split(separator) for line in lines], separator


def format_rows(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows).encode()


def quote_text(value):
    needs_no_quotes = re.fullmatch(r'-?[\d.]+(e[-+]?\d+)?|NA|".*"|', value)
    return value if needs_no_quotes else f'"{value}"'


@pytest.mark.parametrize("kind", TABLE_KINDS)
@pytest.mark.slow
def test_row_numbers_are_ignored_by_every_reader(kind, tmp_path):
    sample = SAMPLE_FILES[kind]
    (header, *rows), separator = split_sample(kind)
    expected = sample.read_snapshot(tmp_path)
    for numbering, build_numbers in ROW_NUMBERINGS.items():
        numbered = list(zip(build_numbers(len(rows)), rows, strict=True))
        unquoted = [header, *([str(number), *row] for number, row in numbered)]
        quoted = [
            map(quote_text, header),
            *([f'"{number}"', *map(quote_text, row)] for number, row in numbered),
        ]
        for table in (unquoted, quoted):
            assert sample.read_snapshot(tmp_path, format_rows(table, separator)) == expected, (
                numbering
            )


@pytest.mark.parametrize("kind", ["effects", "correlation", "z", "z with traits", "se"])
@pytest.mark.parametrize("format_value", [str, quote_text])
def test_named_rows_of_a_matrix_are_read(kind, format_value, tmp_path):
    (header, *rows), _ = split_sample(kind)
    data = format_rows(map(format_value, row) for row in [header[1:], *rows])
    sample = SAMPLE_FILES[kind]
    assert sample.read_snapshot(tmp_path, data) == sample.read_snapshot(tmp_path)


@pytest.mark.parametrize("kind", ["effects", "factors", "gwas metal_stderr.tbl", "wide cohort"])
def test_row_names_may_copy_the_identifiers(kind, tmp_path):
    (header, *rows), separator = split_sample(kind)
    data = format_rows([header, *([row[0], *row] for row in rows)], separator)
    sample = SAMPLE_FILES[kind]
    assert sample.read_snapshot(tmp_path, data) == sample.read_snapshot(tmp_path)


@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_unnamed_middle_or_last_column_is_rejected_by_every_reader(kind, tmp_path):
    (header, *rows), separator = split_sample(kind)
    for index in {1, min(2, len(header)), len(header) // 2 + 1, len(header)}:
        longer = [[*row[:index], f"0.{i + 1}5", *row[index:]] for i, row in enumerate(rows)]
        with pytest.raises(mm.InputError, match=MESSAGE):
            SAMPLE_FILES[kind].read_snapshot(tmp_path, format_rows([header, *longer], separator))


@pytest.mark.parametrize(
    "text",
    [
        "CHR POS BETA SE|1 20000 0.1 0.01 500|2 31000 0.2 0.02 500|3 47000 0.3 0.01 500",
        "CHR SNP A1 BETA|1 rs1 rs1 A 0.1|2 rs2 rs2 C 0.2|3 rs3 rs3 G 0.3",
        "id age bmi|1 62 21.5 0|2 45 30.1 1|3 51 25.2 0",
        "eid smoker|1000001 1 0|1000002 0 1|1000003 1 0",
        "eid p31 p34|1 1 1950 6|2 0 1944 2",
        "person_id gender_concept_id year_of_birth|1 8507 1950 6|2 8532 1944 2|3 8507 1961 9",
        "concept_id concept_name|11 Depression ICD10|13 Hypertension ICD10",
        "FID IID y|1 1 0.5 7|2 2 1.5 8|3 3 2.5 9",
        "FID IID sex y|1 1 1 0 7|2 2 2 1 8|3 3 1 1 9",
        '"id" "bmi"|"1" 21.5 0|"2" 30.1 1|"3" 25.2 0',
        "snp bmi ldl|rs1 1 2 3|rs2 4 5 6|rs3 7 8 9",
        "lead beta se|rs1 0.1 0.01 0.5|rs2 0.2 0.02 0.5",
        "trait n|bmi 50000 300|ldl 9000 200",
        "snp beta|rs1 0.1 0.01 0.5|rs2 0.2 0.02 0.5",
    ],
)
@pytest.mark.parametrize("buffered", [True, False])
def test_unique_first_column_is_not_evidence(text, buffered, tmp_path):
    path = tmp_path / "table.txt"
    path.write_text(text.replace("|", "\n") + "\n")
    names = text.replace('"', "").split("|")[0].split()
    with pytest.raises(mm.InputError, match=MESSAGE):
        open_table(path, names.__contains__, buffered=buffered).read()


def test_row_numbers_are_detected_under_a_header_that_a_spreadsheet_padded(tmp_path):
    (header, *rows), _ = split_sample("effects")
    table = [[*header, ""], *([str(i + 1), *row] for i, row in enumerate(rows))]
    sample = SAMPLE_FILES["effects"]
    for data in (format_rows(table), make_workbook(table)):
        assert sample.read_snapshot(tmp_path, data) == sample.read_snapshot(tmp_path)


def test_conversion_rejects_an_unnamed_middle_column(cli):
    path = DATA_DIRECTORY / "cases/tables/unnamed_middle_column.txt"
    exit_code, _, error = cli("sumstats", "convert", path, "--out", "out.tsv")
    assert exit_code == 2
    assert MESSAGE in " ".join(error.split())


def test_saige_output_with_an_unnamed_column_is_rejected(reference):
    with pytest.raises(mm.InputError, match=f"20 values, but the header has 19 names: {MESSAGE}"):
        mm.read_sumstats(reference / "real-files/sumstats/saige_dosage.txt")
