"""Permissions, mount points, workflow managers, kills and concurrent runs at `--out`."""

import errno
import itertools
import json
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import multimorb as mm
from multimorb.base.result import Provenance
from multimorb.cli.demo.writers import write_biobank
from multimorb.io import publishing
from multimorb.io.output_directory import (
    check_output_directory,
    get_checkpoint_directory,
    open_output_directory,
    open_output_file,
)
from multimorb.io.output_manifest import JOURNAL_FILE, MANIFEST_FILE
from tests.support.sumstats import call_without_warnings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests use Linux's ACLs")

PROVENANCE = Provenance("test", {}, 1, (), ())
OLD = {"a.tsv": "old", "old.tsv": "old", "figures/a.png": "old", "report.html": "old"}
NEW = {"a.tsv": "new", "new.tsv": "new", "plots/a.png": "new", "report.html": "new"}
UNPRIVILEGED_ID = 65534
ACCESS_ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
GWAS = "genetics gwas cohort --pheno pheno.tsv --traits mood --no-report --quiet"


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def group_id():
    """Return a group other than the default, that this user can assign."""
    candidates = {UNPRIVILEGED_ID} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not candidates:
        pytest.skip("this user has only one group")
    return min(candidates)


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def save_files(out, files, force=False):
    with open_output_directory(out, PROVENANCE, force=force) as directory:
        write_files(directory, files)


def write_file(path, text, force=False):
    with open_output_file(path, force=force) as temporary_path:
        temporary_path.write_text(text)


def read_files(directory):
    """Return the text of every file but the record and the manifest."""
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*")
        if path.is_file() and path.name not in ("run.json", MANIFEST_FILE)
    }


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def set_acl(path, attribute):
    """Set an ACL that lets UNPRIVILEGED_ID read, in the kernel's binary format."""
    entries = (0x01, 7, -1), (0x02, 5, UNPRIVILEGED_ID), (0x04, 0, -1), (0x10, 5, -1), (0x20, 0, -1)
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, value)
    except OSError as error:
        pytest.skip(f"the file system has no ACLs: {error}")
    return value


@pytest.mark.parametrize("has_earlier_run", [False, True])
@pytest.mark.parametrize("mode", [0o700, 0o750, 0o2770])
def test_directory_keeps_inode_mode_owner_and_group(out, group_id, mode, has_earlier_run):
    out.mkdir()
    if has_earlier_run:
        save_files(out, OLD)
    os.chown(out, UNPRIVILEGED_ID if os.geteuid() == 0 else -1, group_id)
    out.chmod(mode)
    expected = out.stat()
    save_files(out, NEW, force=True)
    for field in "st_ino", "st_mode", "st_uid", "st_gid":
        assert getattr(out.stat(), field) == getattr(expected, field)
    if mode & stat.S_ISGID:
        assert {path.stat().st_gid for path in out.rglob("*")} == {group_id}
        assert get_mode(out / "plots") & stat.S_ISGID


def test_default_acl_applies_to_results(out):
    out.mkdir()
    acl = set_acl(out, ACCESS_ACL)
    set_acl(out, DEFAULT_ACL)
    (out / "probe").touch()
    expected = os.getxattr(out / "probe", ACCESS_ACL)
    (out / "probe").unlink()
    for files in OLD, NEW:
        save_files(out, files, force=True)
        assert os.getxattr(out, ACCESS_ACL) == os.getxattr(out, DEFAULT_ACL) == acl
        assert {os.getxattr(out / name, ACCESS_ACL) for name in files} == {expected}


def test_staging_is_private_and_new_outputs_follow_the_umask(out, tmp_path):
    with open_output_directory(out, PROVENANCE, force=False) as directory:
        assert get_mode(directory.parent) == 0o700
    with open_output_file(tmp_path / "a.tsv", force=False) as temporary_path:
        temporary_path.touch()
        assert get_mode(temporary_path.parent.parent) == 0o700
    assert (get_mode(out), get_mode(tmp_path / "a.tsv")) == (0o755, 0o644)


def test_checkpoints_are_private(tmp_path):
    write_biobank(mm.simulate.biobank(1, n_people=200, n_variants=2_000), tmp_path)
    pheno = mm.read_phenotypes(tmp_path / "pheno.tsv")
    resume = get_checkpoint_directory(tmp_path / "out")
    call_without_warnings(
        mm.genetics.gwas, mm.read_genotypes(tmp_path / "cohort"), pheno=pheno, resume=resume
    )
    assert (resume, get_mode(resume)) == (tmp_path / "out.resume", 0o700)


def test_restricted_result_stays_restricted(out):
    save_files(out, OLD)
    (out / "a.tsv").chmod(0o600)
    save_files(out, NEW, force=True)
    assert (get_mode(out / "a.tsv"), get_mode(out / "report.html")) == (0o600, 0o644)


def test_single_file_keeps_mode_group_and_acl(out, group_id):
    write_file(out, "old")
    os.chown(out, -1, group_id)
    acl = set_acl(out, ACCESS_ACL)
    write_file(out, "new", force=True)
    assert (out.read_text(), get_mode(out), out.stat().st_gid) == ("new", 0o750, group_id)
    assert os.getxattr(out, ACCESS_ACL) == acl


def test_replaced_file_gains_no_inherited_acl(out, tmp_path):
    write_file(out, "old")
    out.chmod(0o640)
    set_acl(tmp_path, DEFAULT_ACL)
    write_file(out, "new", force=True)
    assert (get_mode(out), ACCESS_ACL in os.listxattr(out)) == (0o640, False)


def test_symlinks_are_written_through(out, tmp_path):
    (tmp_path / "directory").mkdir()
    out.symlink_to("directory")
    (tmp_path / "link.tsv").symlink_to("file.tsv")
    for files in OLD, NEW:
        save_files(out, files, force=True)
        write_file(tmp_path / "link.tsv", files["a.tsv"], force=True)
        assert read_files(tmp_path / "directory") == files
        assert (tmp_path / "file.tsv").read_text() == files["a.tsv"]
    assert (out.is_symlink(), (tmp_path / "link.tsv").is_symlink()) == (True, True)
    assert get_checkpoint_directory(out) == tmp_path / "directory.resume"


def test_symlink_loop_is_an_output_error(out):
    out.symlink_to(out)
    with pytest.raises(mm.OutputError, match="cannot be written"):
        check_output_directory(out, force=True)


def test_current_directory_can_be_the_output(cli, table, out, monkeypatch):
    out.mkdir()
    monkeypatch.chdir(out)
    for options in [], ["--force"]:
        assert cli("mr", "ahc", table, "--out", ".", "--no-report", *options)[0] == 0
        assert Path("clusters.tsv").exists()


def test_workflow_manager_entries_are_accepted_and_kept(out):
    markers = {".snakemake_timestamp": "", ".command.sh": "", "lost+found/#12": ""}
    write_files(out, markers)
    (out / "figures").mkdir()
    (out / "logs/empty").mkdir(parents=True)
    save_files(out, OLD)
    save_files(out, NEW, force=True)
    assert read_files(out) == NEW | markers
    assert (out / "logs/empty").is_dir()


@pytest.mark.parametrize(
    "deleted", [["run.json"], ["run.json", "a.tsv"], ["a.tsv"], [MANIFEST_FILE]]
)
def test_incomplete_earlier_run_is_replaced_with_force(out, deleted):
    save_files(out, OLD)
    for name in deleted:
        (out / name).unlink()
    with pytest.raises(mm.OutputError, match="force=True"):
        save_files(out, NEW)
    save_files(out, NEW, force=True)
    assert read_files(out) == NEW
    assert not (out / "figures").exists()


def test_run_with_every_output_deleted_needs_no_force(out):
    save_files(out, OLD)
    for name in "run.json", *OLD:
        (out / name).unlink()
    save_files(out, NEW)
    assert read_files(out) == NEW


def test_directory_of_the_first_release_is_replaced(reference, out):
    shutil.copytree(reference / "released-a2d9674/stored/ahc", out, copy_function=shutil.copyfile)
    for path in out, *out.rglob("*"):
        path.chmod(0o755)
    save_files(out, NEW, force=True)
    assert read_files(out) == NEW


@pytest.mark.parametrize("name", ["a.tsv", "figures/user.png"])
def test_user_file_in_a_run_without_record_is_kept(out, name):
    save_files(out, OLD)
    (out / "run.json").unlink()
    (out / name).write_text("user")
    with pytest.raises(mm.OutputError, match=name):
        save_files(out, NEW, force=True)
    assert read_files(out) == OLD | {name: "user"}


@pytest.mark.parametrize("name", ["link", "a.tsv", "figures"])
@pytest.mark.parametrize("link_target", ["", "moved", "absent"])
def test_user_symlink_is_kept(out, tmp_path, name, link_target):
    save_files(out, OLD)
    if (out / name).exists():
        (out / name).rename(tmp_path / "moved")
    (out / name).symlink_to(tmp_path / link_target)
    with pytest.raises(mm.OutputError, match=f"also {name}"):
        save_files(out, NEW, force=True)
    assert (out / name).is_symlink()


def test_file_created_during_the_run_is_kept(out, tmp_path):
    def write_during_run():
        with open_output_directory(out, PROVENANCE, force=True) as directory:
            write_files(directory, NEW)
            write_files(out, {"a.tsv": "user"})

    def write_during_file():
        with open_output_file(tmp_path / "b.tsv", force=False) as temporary_path:
            temporary_path.touch()
            write_files(tmp_path, {"b.tsv": "user"})

    for function in write_during_run, write_during_file:
        with pytest.raises(mm.OutputError, match=r"[ab]\.tsv"):
            function()
    assert read_files(tmp_path) == {"out/a.tsv": "user", "b.tsv": "user"}


def inject_rename_fault(patch, fault, call_index):
    """Call `fault` before the rename with that index."""
    rename = Path.rename
    counter = itertools.count()

    def rename_with_fault(source, destination):
        if next(counter) == call_index:
            fault()
        return rename(source, destination)

    patch.setattr(Path, "rename", rename_with_fault)


def run_until_killed(monkeypatch, call_index, function):
    """Run `function` in a child that exits without cleanup at a rename. Return whether it did."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        process_id = os.fork()
    if not process_id:
        exit_code = 1
        try:
            inject_rename_fault(monkeypatch, lambda: os._exit(9), call_index)
            function()
            exit_code = 0
        finally:
            os._exit(exit_code)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    assert exit_code in (0, 9)
    return exit_code == 9


@pytest.mark.parametrize("earlier_files", [{}, OLD])
@pytest.mark.slow
def test_kill_at_any_rename_leaves_no_partial_result_unmarked(tmp_path, monkeypatch, earlier_files):
    for call_index in itertools.count():
        out = tmp_path / str(call_index)
        out.mkdir()
        if earlier_files:
            save_files(out, earlier_files)
        if not run_until_killed(monkeypatch, call_index, partial(save_files, out, NEW, True)):
            break
        # The rollback is killed too, after each of its renames.
        while True:
            visible = {name: text for name, text in read_files(out).items() if name in OLD | NEW}
            if (out / "run.json").exists() or not (out / JOURNAL_FILE).exists():
                assert visible in (earlier_files, NEW)
            rollback = partial(check_output_directory, out, force=True)
            if not run_until_killed(monkeypatch, 1, rollback):
                break
        assert not (out / JOURNAL_FILE).exists()
        visible = {name: text for name, text in read_files(out).items() if name in OLD | NEW}
        assert visible in (earlier_files, NEW)
        save_files(out, OLD, force=True)
        assert read_files(out) == OLD
        assert not list(tmp_path.rglob("*.partial"))
    assert call_index > len(NEW)


def test_full_disk_at_any_rename_restores_the_earlier_run(out, monkeypatch):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, "No space left on device")

    save_files(out, OLD)
    record = (out / "run.json").read_text()
    for call_index in range(1, 2 + len(OLD) + len(NEW) + 4):  # Rename 0 is optional.
        with monkeypatch.context() as patch:
            inject_rename_fault(patch, raise_disk_full, call_index)
            with pytest.raises(mm.OutputError, match="No space"):
                save_files(out, NEW, force=True)
        assert (read_files(out), (out / "run.json").read_text()) == (OLD, record)


def test_recovery_without_file_locks(out, monkeypatch):
    def reject_lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", reject_lock)
    monkeypatch.setattr(publishing, "_JOURNAL_TIMEOUT", 0)
    save_files(out, OLD)
    assert run_until_killed(monkeypatch, 10, partial(save_files, out, NEW, True))
    check_output_directory(out, force=True)
    assert read_files(out) == OLD


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("exists", [False, True])
def test_concurrent_runs_never_mix(out, force, exists):
    if exists:
        out.mkdir()
    runs = [{"a.tsv": str(i), f"figures/{i}.png": str(i)} for i in range(4)]
    barrier = threading.Barrier(len(runs), timeout=60)

    def save_at_barrier(files):
        with open_output_directory(out, PROVENANCE, force=force) as directory:
            write_files(directory, files)
            barrier.wait()

    with ThreadPoolExecutor(len(runs)) as pool:
        futures = [pool.submit(save_at_barrier, files) for files in runs]
    errors = [future.exception() for future in futures]
    assert errors.count(None) == (len(runs) if force else 1)
    assert all("force=True" in str(error) for error in errors if error)
    assert errors[runs.index(read_files(out))] is None
    assert json.loads((out / "run.json").read_text())["files"] == sorted(read_files(out))


UNPRIVILEGED_PROGRAM = """
import json, os, sys
from contextlib import redirect_stderr
from io import StringIO
from multimorb.cli import main, terminal

commands = [line.split() for line in sys.stdin]
if os.geteuid() == 0:
    # The installation may be readable only by root, so import everything first.
    for index, command in enumerate(commands):
        main([*command[:-1], f"warm-up/{index}{os.path.splitext(command[-1])[1]}"])
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
for command in commands:
    with redirect_stderr(StringIO()) as errors:
        print(json.dumps([main(command), errors.getvalue()]))
"""


@pytest.mark.slow
def test_permissions_of_an_unprivileged_user():
    with tempfile.TemporaryDirectory() as name:  # Only its owner can enter pytest's directory.
        root = Path(name)
        root.chmod(0o755)
        write_biobank(mm.simulate.biobank(1, n_people=200, n_variants=2_000), root)
        for directory in "parent/out", "parent/locked":
            (root / directory).mkdir(parents=True)
        if os.geteuid() == 0:
            os.chown(root / "parent/out", UNPRIVILEGED_ID, UNPRIVILEGED_ID)
        (root / "parent/out").chmod(0o700)
        for directory in "parent/locked", "parent":
            (root / directory).chmod(0o555)
        # The missing input is never reported, since --out is checked first.
        rejected = [
            f"mr ahc absent.tsv --out parent/{name}" for name in ("locked", "new", "new/deeper")
        ]
        commands = [f"{GWAS} --out parent/out", f"{GWAS} --force --out parent/out", *rejected]
        process = subprocess.run(
            [sys.executable, "-c", UNPRIVILEGED_PROGRAM],
            input="\n".join(commands),
            cwd=root,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        outcomes = [json.loads(line) for line in process.stdout.splitlines()]
        assert [code for code, _ in outcomes] == [0, 0] + [2] * len(rejected), outcomes
        assert all("cannot be written: Permission denied" in errors for _, errors in outcomes[2:])
        assert get_mode(root / "parent/out") == 0o700
        assert {path.name for path in (root / "parent/out").glob(".*")} == {MANIFEST_FILE}


def test_mount_point_and_full_file_system(out):
    out.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", out]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    try:
        save_files(out, OLD)
        with pytest.raises(mm.OutputError, match="No space left"):
            save_files(out, NEW | {"large.tsv": "x" * 2**20}, force=True)
        assert read_files(out) == OLD
        save_files(out, NEW, force=True)
        assert read_files(out) == NEW
        assert get_checkpoint_directory(out).parent == out
    finally:
        subprocess.run(["umount", out], check=True)
