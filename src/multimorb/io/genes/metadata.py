"""The name and the genome build of an input, where its contents do not state them."""

from pathlib import Path

from multimorb.base.errors import InputError
from multimorb.data.variants import GenomeBuild, parse_build_name


def infer_list_name(path: Path) -> str:
    """Return the stem of `path` or, for a table in an output directory, the directory's name."""
    stem = path.name.split(".")[0]
    if stem in ("genes", "candidates", "leads") and path.with_name("run.json").exists():
        return path.absolute().parent.name
    return stem or path.name


def parse_build_option(build: str | None) -> GenomeBuild | None:
    """Convert the `build` argument of a reader."""
    if build is None:
        return None
    name = parse_build_name(build)
    if not name:
        raise InputError(f"`build` must be GRCh37 or GRCh38, not {build!r}.", parameter="build")
    return GenomeBuild(name, "specified by the user", True)
