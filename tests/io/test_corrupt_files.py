"""A corrupt file of any kind gives a result, or an `InputError` that names a file."""

import random

import pytest

import multimorb as mm
from tests.support.corruption import corrupt_sample, transform_first_sheet
from tests.support.sample_files import SAMPLE_FILES, make_tsv, make_workbook


def get_error_message(sample, directory, data):
    """Return the message with which `data` is rejected, or None if it is read."""
    try:
        sample.read_snapshot(directory, data)
    except mm.InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize("kind", SAMPLE_FILES)
@pytest.mark.slow
def test_random_corruption_is_read_or_rejected_by_file_name(kind, tmp_path):
    sample = SAMPLE_FILES[kind]
    assert get_error_message(sample, tmp_path, sample.data) is None
    file_names = (sample.name, *sample.companion_files, tmp_path.name)
    for seed in range(4):
        corruption, data = corrupt_sample(sample, random.Random(f"{kind}{seed}"))
        message = get_error_message(sample, tmp_path, data)
        assert message is None or any(name in message for name in file_names), corruption


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("bim", "2500000", "x", "p.bim, line 2: POS is 'x', not a position"),
        ("pvar", "15000", "1e999", "p.pvar, line 2: POS is '1e999', not a position"),
        ("placed variants", "15000", "x", "snps.tsv, line 2: pos is 'x', not a position"),
        ("eqtls", "15000", "x", "eqtls.tsv, line 2: pos is 'x', not a position"),
        ("network", "150", "x", "links.txt, line 3: combined_score is 'x'"),
        ("rg", "0.75", "inf", "rg.tsv, line 3: rg_x is not finite"),
        ("ld scores", "20.5", "inf", "1.l2.ldscore, line 3: L2 is not finite"),
        ("weights", "0.125", "-inf", "weights.tsv, line 2: weight is not finite"),
        ("se", "0.75\n", "-1\n", "se.tsv: ldl is -1 for rs2, but a standard error must be"),
        ("snpinfo", "rs2", "", "snpinfo, line 3: Each row needs its CHR and SNP"),
        ("factors", "former", "#DIV/0!", "factors.tsv, line 3: smoking contains a spreadsheet's"),
        ("pheno", "f2", "#REF!", "pheno.tsv: Line 3 starts with #REF!, a spreadsheet's error"),
        ("effects", "rs2", "#NAME?", "effects.tsv: Line 3 starts with #NAME?"),
        ("effects", "rs2", "rs2\0", "effects.tsv: The file is corrupt, or its encoding"),
    ],
)
def test_invalid_cell_is_reported_with_its_location(kind, old, new, cause, tmp_path):
    sample = SAMPLE_FILES[kind]
    data = sample.data.replace(old.encode(), new.encode())
    assert cause in get_error_message(sample, tmp_path, data)


@pytest.mark.parametrize(
    ("kind", "cause"), [("omop person", "no people"), ("snpinfo", "needs rows with CHR")]
)
def test_header_without_rows_is_rejected(kind, cause, tmp_path):
    sample = SAMPLE_FILES[kind]
    header, *_ = sample.data.splitlines(keepends=True)
    assert cause in get_error_message(sample, tmp_path, header)


def test_corrupt_hdf5_is_rejected(tmp_path):
    sample = SAMPLE_FILES["ld_chr1.hdf5"]
    message = get_error_message(sample, tmp_path, sample.data.replace(b"SNOD", b"SNOT"))
    assert "ld_chr1.hdf5: the file is truncated, or is not a PRS-CS LD reference" in message


def test_oversized_sheet_is_rejected_before_allocation(tmp_path):
    rows = [line.split() for line in make_tsv("snp a | rs1 1").decode().splitlines()]
    data = transform_first_sheet(
        make_workbook(rows), lambda xml: xml.replace(b'r="B2"', b'r="B999999999"')
    )
    assert "exceeds the limit of 50,000,000" in get_error_message(SAMPLE_FILES["z"], tmp_path, data)
