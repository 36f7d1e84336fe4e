"""Each reader gives the same result whatever the separator, notation and container of a table."""

import re
import unicodedata

import pytest

from tests.support.sample_files import SAMPLE_FILES, make_workbook

HEADERLESS_KINDS = ["bare pheno", "bare people", "bare weights", "gene bed", "ranked genes"]
TABLE_KINDS = [
    *HEADERLESS_KINDS,
    *["rg", "clusters", "pheno", "weights", "genes", "signals", "eqtls", "bedpe"],
]
PLINK_KINDS = ["bim", "fam", "pvar", "psam", "sample", "ld scores"]


def split_rows(text):
    separator = "\t" if "\t" in text else " "
    return [line.split(separator) for line in text.splitlines()]


def replace_separator(text, separator):
    return "".join(separator.join(row) + "\n" for row in split_rows(text))


def convert_to_european_csv(text):
    text = re.sub(r"(\d)\.(\d)", r"\1,\2", replace_separator(text, ";"))
    return f"\ufeffsep=;\n{text}".replace("\n", "\r\n")


def convert_to_workbook(text):
    return make_workbook([["Table of the results"], [], *split_rows(text)])


def append_total_row(text):
    return text + "Total" + "\t9" * (len(split_rows(text)[0]) - 1) + "\n"


def quote_gtf_attributes(text):
    return re.sub("gene_id.*", lambda match: '"' + match[0].replace('"', '""') + '"', text)


#: The conversion to each dialect, and the kinds of sample file to which it applies.
DIALECTS = {
    "European Excel": (convert_to_european_csv, TABLE_KINDS),
    "spaces after commas": (lambda text: replace_separator(text, ", "), TABLE_KINDS + PLINK_KINDS),
    "workbook": (convert_to_workbook, [*TABLE_KINDS, "variants"]),
    "total row": (append_total_row, ["weights", "ranked genes", "signals", "eqtls"]),
    "CR line endings": (lambda text: text.replace("\n", "\r"), ["gtf", "gmt", "bim", "effects"]),
    "decomposed accents": (lambda text: unicodedata.normalize("NFD", text), ["traits", "factors"]),
    "lower case": (lambda text: text.replace("#CHROM\tPOS", "#chrom\tpos"), ["pvar"]),
    "sexes as floats": (lambda text: text.replace("\t1\n", "\t1.0\n"), ["psam"]),
    "thousands separators": (lambda text: text.replace("15000", "15,000"), ["bim", "pvar"]),
    "doubled quotes": (quote_gtf_attributes, ["gtf"]),
}


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        pytest.param(convert, kind, id=f"{name}-{kind}")
        for name, (convert, kinds) in DIALECTS.items()
        for kind in kinds
    ],
)
@pytest.mark.slow
def test_result_is_independent_of_dialect(convert, kind, tmp_path):
    sample = SAMPLE_FILES[kind]
    converted = convert(sample.data.decode())
    data = converted.encode() if isinstance(converted, str) else converted
    assert data != sample.data
    assert sample.read_snapshot(tmp_path, data) == sample.read_snapshot(tmp_path)


@pytest.mark.parametrize("row", [0, 1])
def test_headerless_tab_separated_table_preserves_spaces(row, tmp_path):
    sample = SAMPLE_FILES["gene bed"]
    expected = ["AAA1", "BB2", "C3"]
    data = sample.data.replace(expected[row].encode(), b"one of a few words")
    expected[row] = "one of a few words"
    assert sample.read_snapshot(tmp_path, data)["table"]["gene"] == expected


def test_headerless_list_may_mix_tabs_with_spaces(tmp_path):
    actual = SAMPLE_FILES["bare people"].read_snapshot(tmp_path, b"f1\ta1\nf2 a2\nf3 \ta3\n")
    assert actual["ids"]["id"] == ["a1", "a2", "a3"]
