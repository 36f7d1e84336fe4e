"""Reader and writer of LD scores in the format of LDSC, such as eur_w_ld_chr."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.parallel import map_pipelined
from multimorb.base.result import SourceFile
from multimorb.data.ld_scores import LD_SCORE_SCHEMA, LdScores
from multimorb.data.name_matching import normalise_name
from multimorb.data.variants import get_chromosome_sort_key
from multimorb.io import files
from multimorb.io.table.compression import decode_lines
from multimorb.io.table.numbers import parse_floats
from multimorb.io.table.reader import MAX_VARIANTS, DelimitedReader
from multimorb.io.table.table import Table
from multimorb.io.table.writer import unescape_formulas, write_frames
from multimorb.io.variant_parsing import normalise_chromosomes, parse_positions

_SUFFIX_PATTERN = re.compile(r"\.l2\.ldscore(\.(gz|bz2))?$")
_AUTOSOME_PATTERN = re.compile(r"(?<!\d)(?:[1-9]|1\d|2[0-2])(?!\d)")
_CHROMOSOME_PLACEHOLDER_PATTERN = re.compile(r"@|\{chr(?:om)?\}")
#: Every other column of a file holds LD scores.
_METADATA_COLUMNS = ("chr", "snp", "bp", "cm", "maf")


def read_ldscores(
    source: str | os.PathLike[str], *, weights: str | os.PathLike[str] | None = None
) -> LdScores:
    r"""Read reference LD scores in the format of LDSC.

    Parameters
    ----------
    source
        A directory such as eur_w_ld_chr, the prefix of one or of all chromosomes' `.l2.ldscore.gz`
        files, or one such file. Each file needs its `.l2.M_5_50` file beside it.
    weights
        A directory, prefix or file of LD scores for the regression weights, such as
        weights_hm3_no_hla. The default is `source`.

    Returns
    -------
    LdScores
        Input for `genetics.h2` and `genetics.rg`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> _ = Path("22.l2.ldscore").write_text("CHR SNP BP L2\n22 rs1 1000 4.5\n22 rs2 2000 7.1\n")
    >>> _ = Path("22.l2.M_5_50").write_text("1200\n")
    >>> scores = mm.read_ldscores("22")
    >>> scores.m, scores.table["score"].to_list()
    (1200.0, [4.5, 7.1])
    """
    source_path = Path(source).expanduser()
    paths = _find_score_files(source_path)
    table, sources = _read_score_files(paths)
    counts = pl.DataFrame({"n_common": [_read_common_count(path) for path in paths]})

    weight_paths = paths if weights is None else _find_score_files(Path(weights).expanduser())
    if weight_paths == paths:
        table = table.with_columns(weight="score")
    else:
        weight_table, weight_sources = _read_score_files(weight_paths)
        table = table.join(
            weight_table.select("rsid", weight="score"), "rsid", maintain_order="left"
        )
        sources += weight_sources
    name = _SUFFIX_PATTERN.sub("", source_path.resolve().name)
    return LdScores(name, table.select(*LD_SCORE_SCHEMA), counts, sources)


def write_ld_scores(scores: LdScores, directory: Path) -> None:
    """Write the `.l2.ldscore.gz`, `.l2.M` and `.l2.M_5_50` files of each chromosome."""
    table = scores.table.select(CHR="chrom", SNP="rsid", BP="pos", L2=pl.col("score").round(4))
    for chrom, n_variants, n_common in scores.counts["chrom", "n_variants", "n_common"].rows():
        rows = table.filter(CHR=chrom)
        if len(rows):
            write_frames([rows], directory / f"{chrom}.l2.ldscore.gz")
            (directory / f"{chrom}.l2.M").write_text(f"{n_variants}\n", encoding="utf-8")
            (directory / f"{chrom}.l2.M_5_50").write_text(f"{n_common}\n", encoding="utf-8")


def _find_score_files(path: Path) -> list[Path]:
    """Return the score files that a file, directory or prefix denotes, in chromosome order."""
    if path.is_file():
        return [path]
    directory = path if path.is_dir() else path.parent
    prefix = "" if path.is_dir() else path.name
    paths_by_stem = {
        _SUFFIX_PATTERN.sub("", candidate.name): candidate
        for candidate in sorted(directory.glob("*.l2.ldscore*"), key=lambda path: path.name)
        if _SUFFIX_PATTERN.search(candidate.name)
    }
    if prefix in paths_by_stem:
        return [paths_by_stem[prefix]]

    # Stems that differ only in their chromosome form a series. eur_w_ld_chr also contains 6_old,
    # which forms a second, much shorter series.
    prefix_pattern = r"\d+".join(map(re.escape, _CHROMOSOME_PLACEHOLDER_PATTERN.split(prefix)))
    series: dict[str, list[str]] = {}
    for stem in paths_by_stem:
        if re.match(prefix_pattern, stem):
            series.setdefault(_AUTOSOME_PATTERN.sub("", stem), []).append(stem)
    if not series:
        raise InputError(
            f"{path} has no LD scores (.l2.ldscore.gz). Pass a directory such as eur_w_ld_chr, or "
            "compute scores from a panel with `multimorb genetics ldscores`."
        )
    longest, *shorter = sorted(series.values(), key=len, reverse=True)
    if shorter and 2 * len(shorter[0]) > len(longest):
        examples = format_list(stems[0] for stems in series.values())
        raise InputError(
            f"{path} contains several sets of LD scores: {examples}. Pass the prefix of one."
        )
    return [paths_by_stem[stem] for stem in sorted(longest, key=lambda stem: (len(stem), stem))]


def _read_score_files(paths: list[Path]) -> tuple[pl.DataFrame, tuple[SourceFile, ...]]:
    """Concatenate the files at `paths`, keeping the first score of each rsID."""
    tables, sources = zip(*map_pipelined(_read_score_file, paths), strict=True)
    table = pl.concat(tables, rechunk=True).drop_nulls(["rsid", "score"])
    if table["rsid"].hash().n_unique() < len(table):  # Hashes are faster to count than strings.
        table = table.unique("rsid", keep="first", maintain_order=True)
    return table, sources


def _read_score_file(path: Path) -> tuple[pl.DataFrame, SourceFile]:
    """Return one file's `rsid`, `chrom`, `pos` and `score` in genomic order, and its checksum."""
    reader = DelimitedReader.from_path(
        path, lambda name: normalise_name(name) in (*_METADATA_COLUMNS, "l2")
    )
    with files.with_file_context(path.name):
        rsid_column, score_column = _find_required_columns(reader.head)
    table = reader.read(MAX_VARIANTS)
    columns: dict[str, pl.Series | None] = {
        "rsid": unescape_formulas(table.cells[str(rsid_column)].str.strip_chars()),
        "chrom": None,
        "pos": None,
    }
    if (chrom_column := table.find_column("chr")) is not None:
        columns["chrom"] = normalise_chromosomes(table.cells[str(chrom_column)])
    if (pos_column := table.find_column("bp")) is not None:
        columns["pos"] = parse_positions(table.cells[str(pos_column)])
    columns["score"] = pl.Series(table.parse_finite_numbers([score_column])[:, 0], nan_to_null=True)

    scores = pl.DataFrame(columns, schema_overrides={"chrom": pl.String, "pos": pl.Int64})
    if scores["chrom"].n_unique() > 1 or not scores["pos"].is_sorted():
        scores = scores.sort(get_chromosome_sort_key(), "pos", maintain_order=True)
    return scores, table.source or files.compute_source(path)


def _find_required_columns(head: Table) -> tuple[int, int]:
    """Return the indices of the SNP column and of the only score column."""
    rsid_column = head.find_column("snp")
    score_columns = [
        column
        for column, name in enumerate(head.names)
        if normalise_name(name) not in _METADATA_COLUMNS
    ]
    if rsid_column is None or not score_columns or not len(head):
        head.raise_error(f"LD scores need rows with CHR, SNP, BP and L2. {head.format_header()}")
    if len(score_columns) > 1:
        head.raise_error(
            f"The file has {len(score_columns)} scores per variant, but partitioned heritability "
            "is not supported. Pass unpartitioned LD scores, such as eur_w_ld_chr."
        )
    return rsid_column, score_columns[0]


def _read_common_count(score_path: Path) -> float:
    """Return the number of common variants, from the `.l2.M_5_50` file beside `score_path`."""
    count_path = score_path.with_name(_SUFFIX_PATTERN.sub(".l2.M_5_50", score_path.name))
    with files.open_file(count_path) as stream:
        tokens = "".join(decode_lines(stream.read(1000))).split()
        counts = parse_floats(pl.Series(tokens, dtype=pl.String)).to_numpy()
        if len(counts) != 1 or not 0 <= counts[0] < np.inf:
            raise InputError("The file must contain one number: the count of common variants.")
    return float(counts[0])
