"""A list of variants selects the same variants in every supported format."""

import numpy as np
import pytest

import multimorb as mm
from tests.support.genotypes import write_bed_fileset


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "rs1\n1:3000:G:A\n"),
        ("w_hm3.snplist", "SNP\tA1\tA2\nRS1\tA\tG\n1:3000:G:A\tA\tG\n"),
        ("target.bim", "1\trs1\t0\t1000\tA\tG\n1\t1:3000:G:A\t0\t3000\tA\tG\n"),
        (
            "extract.tsv",
            "id\tchrom\tpos\teffect_allele\tother_allele\n.\tchr1\t1000\tG\tA\n.\t1\t3000\tA\tG\n",
        ),
    ],
)
def test_every_format_selects_the_same_variants(tmp_path, name, text):
    write_bed_fileset(tmp_path / "g", np.zeros((3, 4)))
    bim_path = tmp_path / "g.bim"
    bim_path.write_text(bim_path.read_text().replace("rs3", "1:3000:G:A"))
    variants = next(mm.read_genotypes(bim_path).iter_variants(full=True))
    (tmp_path / name).write_text(text, "utf-8")
    actual = mm.read_variants(tmp_path / name).contains_variants(variants)
    assert actual.to_list() == [True, False, True]
