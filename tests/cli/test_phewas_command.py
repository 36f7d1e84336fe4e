"""`mr phewas` on a directory or manifest of GWAS files: checkpoints and invalid files."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context

import pytest

import multimorb as mm
from multimorb.io.sumstats.reader import StoredSumstats
from tests.support.sumstats import SUMSTATS_DIRECTORY, call_without_warnings
from tests.support.tables import read_tsv

FORMATS_DIRECTORY = SUMSTATS_DIRECTORY / "formats"
SAIGE_PATH = FORMATS_DIRECTORY / "saige.txt"
EXPOSURE = ("--exposure", "gwas/gwas_ssf.tsv")
PHEWAS = ("mr", "phewas", "gwas", *EXPOSURE, "--no-report", "--threads", "1", "--out")


@dataclass
class ScanLog:
    """The traits scanned, other than the exposure. A scan of `interrupt_at` is interrupted."""

    traits: list = field(default_factory=list)
    interrupt_at: str | None = None


@pytest.fixture
def gwas_directory(tmp_path):
    directory = tmp_path / "gwas"
    directory.mkdir()
    for name in (
        "saige.txt",
        "bolt_lmm.stats",
        "daner_invented.gz",
        "gwas_ssf.tsv",
        "gwas_ssf.tsv-meta.yaml",
    ):
        shutil.copy(FORMATS_DIRECTORY / name, directory)
    (directory / "README.txt").write_text("About these files")
    return directory


@pytest.fixture
def scan_log(monkeypatch):
    log = ScanLog()
    scan_rows = StoredSumstats.scan_rows

    def record_scan(self, *arguments):
        if self.name == log.interrupt_at:
            raise KeyboardInterrupt
        if self.name != "gwas_ssf":
            log.traits.append(self.name)
        return scan_rows(self, *arguments)

    monkeypatch.setattr(StoredSumstats, "scan_rows", record_scan)
    return log


def test_interrupted_run_resumes_from_checkpoints(run_command, gwas_directory, scan_log, tmp_path):
    run_command(*PHEWAS, "uninterrupted")
    traits = mm.read_effects("uninterrupted/effects.tsv").traits
    assert traits == ("gwas_ssf", "bolt_lmm", "daner_invented", "saige")
    scan_log.interrupt_at = "saige"
    with pytest.raises(KeyboardInterrupt):
        run_command(*PHEWAS, "o")
    assert not (tmp_path / "o").exists()

    scan_log.interrupt_at = None
    scan_log.traits.clear()
    run_command(*PHEWAS, "o")
    assert scan_log.traits == ["saige"]
    for name in ("effects", "traits", "matches"):
        assert read_tsv(f"o/{name}.tsv").equals(read_tsv(f"uninterrupted/{name}.tsv"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gwas", "o", "uninterrupted"]


def test_corrupt_file_is_named_and_other_checkpoints_survive(cli, gwas_directory, scan_log):
    shutil.copy(SUMSTATS_DIRECTORY / "refuse/truncated.tsv.gz", gwas_directory / "asthma.tsv.gz")
    exit_code, _, stderr = cli(*PHEWAS, "o")
    assert exit_code == 2
    assert "1 of 4 files" in stderr
    assert "asthma.tsv.gz: The compressed file is truncated" in stderr

    scan_log.traits.clear()
    exit_code, _, stderr = cli(*PHEWAS, "o", "--skip-bad")
    assert exit_code == 0
    assert scan_log.traits == []
    assert "asthma.tsv.gz" in stderr
    assert "truncated" in read_tsv("o/traits.tsv").filter(trait="asthma")["note"][0]

    shutil.copy(SAIGE_PATH, gwas_directory / "asthma.tsv.gz")
    exit_code, _, _ = cli(*PHEWAS, "o", "--force")
    assert exit_code == 0
    assert scan_log.traits == ["asthma"]
    assert "beta_asthma" in read_tsv("o/effects.tsv")


def test_checkpoints_are_invalidated_by_any_change(gwas_directory, scan_log, tmp_path):
    checkpoint_directory = tmp_path / "checkpoints"

    def list_scanned_traits(**options):
        scan_log.traits.clear()
        exposure = mm.read_sumstats(gwas_directory / "gwas_ssf.tsv")
        traits = mm.read_traits(gwas_directory)
        call_without_warnings(
            mm.mr.phewas, exposure, traits, resume=checkpoint_directory, **options
        )
        return sorted(scan_log.traits)

    all_traits = list_scanned_traits()
    assert len(all_traits) == 3
    assert list_scanned_traits() == []
    os.utime(gwas_directory / "saige.txt", (0, 0))
    assert list_scanned_traits() == ["saige"]
    assert list_scanned_traits(p=1e-12) == all_traits
    assert list_scanned_traits(palindromes="drop") == all_traits
    for path in checkpoint_directory.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert list_scanned_traits() == all_traits


def test_directory_yields_tables_but_no_sidecar_files(gwas_directory):
    for name in ("driving_licence.tsv", "saige.tsv", "saige.txt.tbi", "md5sum.txt", ".hidden"):
        shutil.copy(SAIGE_PATH, gwas_directory / name)
    assert [trait.name for trait in mm.read_traits(gwas_directory)] == [
        "bolt_lmm",
        "daner_invented",
        "driving_licence",
        "gwas_ssf",
        "saige.tsv",
        "saige.txt",
    ]


@pytest.mark.slow
def test_process_pool_gives_the_same_effects(gwas_directory):
    exposure = mm.read_sumstats(FORMATS_DIRECTORY / "gwas_ssf.tsv", name="x")
    traits = mm.read_traits(gwas_directory)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        actual = call_without_warnings(mm.mr.phewas, exposure, traits, executor=executor)
    expected = call_without_warnings(mm.mr.phewas, exposure, traits)
    assert actual.tables()["effects"].equals(expected.tables()["effects"])


def test_manifest_sets_names_sample_sizes_and_options(run_command, gwas_directory):
    ambiguous_path = SUMSTATS_DIRECTORY / "refuse/ambiguous_allele1_allele2.tsv"
    shutil.copy(ambiguous_path, gwas_directory / "my file.tsv")
    (gwas_directory / "list.csv").write_text(
        "My traits;;;;\nTrait;File;Cases;Controls;Effect allele\n"
        "Asthma, adult;my file.tsv;1.000;9.000;Allele2\n"
        "BMI;gwas_ssf.tsv;;;\nHeight;bolt_lmm.stats;;;\n"
    )
    run_command("mr", "phewas", "gwas/list.csv", *EXPOSURE, "--out", "o")
    effects = mm.read_effects("o/effects.tsv")
    assert effects.traits == ("BMI", "Asthma, adult", "Height")
    assert effects.beta[0].tolist() == [0.0612] * 3
    assert effects.cases[0, 1] == 1000
    assert effects.n[0, 1] == 10_000
