"""Download of public data sets, each pinned to a commit and verified by checksum."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from multimorb.base import progress
from multimorb.base.errors import InputError, OutputError
from multimorb.base.validation import check_choice
from multimorb.io.files import compute_source
from multimorb.io.output_directory import check_output_file, open_output_file

DEFAULT_SERVER = "https://raw.githubusercontent.com"


class PublicDataset(NamedTuple):
    """Files of a GitHub repository at one commit.

    Attributes
    ----------
    repository
        The repository, as "owner/name".
    commit
        Full hash of the commit.
    files
        SHA-256 checksum of each file, by its path in the repository.
    credit
        Authors and licence of the data.
    """

    repository: str
    commit: str
    files: Mapping[str, str]
    credit: str


DATASETS = {
    "bmi-phewas": PublicDataset(
        "LizaDarrous/PheWAS-cluster",
        "3fc6660a5eb410b02920233dd236c60b3ab0e23b",
        {
            "working-example/data/tstat_df.csv": (
                "47990e6d8c1af5f291d45218ac35af450346d6a0f3c44e490ae48154f9f2423b"
            ),
            "working-example/data/trait_info_nfil.csv": (
                "e04598f0cd9c0400632b8b7147419284cd5e62572c6a4fcc5f1860a31d55a780"
            ),
            "working-example/data/unstdBeta_df.csv": (
                "a9d3bb26d2e6a123a8245ef2fce622b72b80ee068c1800be91a73d2aa3cac682"
            ),
            "working-example/data/unstdSE_df.csv": (
                "87d732cb334542f3f404fc3eb56f4467f7820a7cf4561f9d22efc71c106a1a88"
            ),
        },
        "Darrous et al. 2023 (GPL-3.0), from the Neale lab's GWAS of UK Biobank",
    ),
    "mdd-model": PublicDataset(
        "gezsi/mdd-clustering",
        "b3572b17318fdd8a365ed465ceee7a90579fd11d",
        {
            "consensual_clusters/cluster-definitions-all-7.xlsx": (
                "033a984f9ebeb8b50483d92c7982dee0e8d0e9a8f53ac70facda002819b4b34f"
            ),
            "data/demo_dataset.csv": (
                "e1ee1649d589e06899a9adcb6f2478da5b499f48ba9dab4d3749d81df7decaa6"
            ),
        },
        "Gezsi and colleagues (GPL-3.0)",
    ),
}


def download(
    name: str, out: str | os.PathLike[str] | None = None, *, mirror: str | None = None
) -> Path:
    """Download a public data set, unless it is cached, and verify its checksums.

    The cache is the directory `MULTIMORB_CACHE`, or else the operating system's cache directory.

    Parameters
    ----------
    name
        "bmi-phewas" for the data of the PWC-MR paper, or "mdd-model" for the published model of
        depression trajectories.
    out
        Directory to copy the files to. A different file of the same name is never replaced. By
        default, the files are only cached.
    mirror
        URL of a server that has each file at `<owner>/<repository>/<commit>/<path>`. The default is
        the environment variable `MULTIMORB_MIRROR`, or else GitHub.

    Returns
    -------
    Path
        The directory that contains the files.

    Raises
    ------
    InputError
        If a file cannot be downloaded, or has the wrong checksum.
    OutputError
        If `out` is not writable, or contains a different file with the name of one to download.

    Examples
    --------
    >>> import multimorb as mm
    >>> directory = mm.download("mdd-model", "published")  # doctest: +SKIP
    >>> sorted(path.name for path in directory.iterdir())  # doctest: +SKIP
    ['cluster-definitions-all-7.xlsx', 'demo_dataset.csv']
    """
    import pooch

    check_choice("name", name, DATASETS)
    dataset = DATASETS[name]
    cache_directory = Path(os.environ.get("MULTIMORB_CACHE") or pooch.os_cache("multimorb")) / name
    output_directory = cache_directory if out is None else Path(out).expanduser()
    checksums = {Path(path).name: sha256 for path, sha256 in dataset.files.items()}
    for file_name, sha256 in checksums.items():
        path = output_directory / file_name
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises PermissionError)
            check_output_file(path, force=False)
        elif output_directory != cache_directory and compute_source(path).sha256 != sha256:
            raise OutputError(
                f"{path} exists, and is not the published file. Pass a new directory as `out`."
            )

    server = mirror or os.environ.get("MULTIMORB_MIRROR") or DEFAULT_SERVER
    _fill_cache(name, server.rstrip("/"), cache_directory)
    for file_name in checksums:
        if not (output_directory / file_name).exists():
            with open_output_file(output_directory / file_name, force=False) as temporary_path:
                shutil.copyfile(cache_directory / file_name, temporary_path)
    return output_directory


def _fill_cache(name: str, server: str, cache_directory: Path) -> None:
    """Download each file of data set `name` that is absent from `cache_directory`, or corrupt."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    dataset = DATASETS[name]
    with progress.track_task(f"Downloading {name}", len(dataset.files)) as advance:
        for path, sha256 in dataset.files.items():
            url = f"{server}/{dataset.repository}/{dataset.commit}/{path}"
            try:
                pooch.retrieve(url, f"sha256:{sha256}", fname=Path(path).name, path=cache_directory)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{url} could not be downloaded to {cache_directory}: {error}"
                ) from error
            advance()
