"""Versioned JSON files of the `trajectories` analyses, and the published model's workbook."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.federation import SharedDiseases, SiteRelevance, SiteSummary
from multimorb.data.latent_model import ClusterModel, LatentClassModel
from multimorb.data.latent_summary import InterimModel, LatentSiteSummary
from multimorb.data.serialisation import Document
from multimorb.data.trajectory_model import TrajectoryModel, TrajectoryWeights
from multimorb.io import files
from multimorb.io.table import compression, excel

MAX_DOCUMENT_BYTES = 2**26
#: Every stored type. Types with the same `KIND` differ in `VERSION`.
_DOCUMENT_TYPES: tuple[type[Document], ...] = (
    TrajectoryModel,
    LatentClassModel,
    TrajectoryWeights,
    SiteRelevance,
    SharedDiseases,
    SiteSummary,
    LatentSiteSummary,
    InterimModel,
)
#: Settings of the model of Gezsi et al. 2024 that its workbook does not record.
_PUBLISHED_INTERVALS = AgeIntervals((20, 40, 60, 70), birth_onsets=False)
_PUBLISHED_TARGETS = ("F32", "F33")


def write_document(document: Document, path: Path) -> None:
    """Write `document` as JSON, with one line per field and per element of a nested field."""
    header = {"format": f"multimorb {document.KIND}", "format_version": document.VERSION}
    fields = header | document.to_dict()
    lines = [f"  {_encode_json(name)}: {_format_field(value)}" for name, value in fields.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _encode_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _format_field(value: Any) -> str:
    """Encode `value` on one line or, if its elements are containers, on one line per element."""
    elements = list(value.values()) if isinstance(value, dict) else value
    is_nested = isinstance(elements, list) and elements and isinstance(elements[0], list | dict)
    if not is_nested:
        return _encode_json(value)
    if isinstance(value, list):
        lines = [f"    {_encode_json(element)}" for element in value]
        return "[\n" + ",\n".join(lines) + "\n  ]"
    lines = [f"    {_encode_json(key)}: {_encode_json(element)}" for key, element in value.items()]
    return "{\n" + ",\n".join(lines) + "\n  }"


def _read_limited_bytes(stream: BinaryIO) -> bytes:
    data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"The file exceeds the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for a model."
        )
    return data


def read_document(path: str | os.PathLike[str], *wanted: type[Document]) -> Any:
    """Read a JSON file that a `trajectories` analysis wrote.

    Parameters
    ----------
    path : str or path-like
        A `model.json`, `weights.json`, `relevance.json`, `shared.json` or `summary.json`.
    *wanted : type
        The document types to accept. By default, any.

    Returns
    -------
    Document
        The type that the file's `format` and `format_version` name, such as `TrajectoryModel`,
        `LatentClassModel`, `TrajectoryWeights`, `SiteRelevance`, `SharedDiseases` or `SiteSummary`.

    Raises
    ------
    InputError
        If the file is corrupt, has another type, or has an unsupported format version.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> result = mm.trajectories.relevance(cohort, target="F32", budget=0.1)
    >>> directory = mm.save(result, "site", report=False)
    >>> mm.read_document(directory / "relevance.json").weights.targets
    ('F32',)
    """
    with files.open_file(Path(path).expanduser()) as stream:
        data = _read_limited_bytes(stream)
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The file is not valid JSON ({error}).") from error

        document_type = _find_document_type(fields, wanted or _DOCUMENT_TYPES)
        try:
            return document_type.from_dict(fields)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = str(error).rstrip(".").replace("`", "")  # These name fields, not options.
            if isinstance(error, KeyError):
                cause = f"the field {error} is missing"
            raise InputError(f"The file is corrupt: {cause}. Obtain a new copy.") from error


def _find_document_type(fields: Any, accepted_types: tuple[type[Document], ...]) -> type[Document]:
    """Return the type that the format and version in `fields` name, if it is an accepted one."""
    format_name = fields.get("format") if isinstance(fields, dict) else None
    types = [known for known in _DOCUMENT_TYPES if format_name == f"multimorb {known.KIND}"]
    if not any(issubclass(known, accepted_types) for known in types):
        kinds = dict.fromkeys(accepted.KIND for accepted in accepted_types)
        expected = " or ".join(f"a {kind} file" for kind in kinds)
        actual = f"a {types[0].KIND} file" if types else "another kind of JSON"
        raise InputError(f"Expected {expected}, not {actual}.")
    version = fields.get("format_version")
    document_type = next((known for known in types if version == known.VERSION), None)
    if document_type is None:
        versions = format_list(sorted(known.VERSION for known in types), conjunction="or")
        raise InputError(
            f"The file has format version {version!r}, but this release of multimorb reads "
            f"version {versions}. Upgrade multimorb."
        )
    if not issubclass(document_type, accepted_types):
        if document_type is LatentClassModel:
            raise InputError(
                "Expected a model of scores, not a latent class model, which has no score weights."
            )
        raise InputError(
            f"Expected a {document_type.KIND} file of the latent method, not of the score method."
        )
    return document_type


def read_model(path: str | os.PathLike[str]) -> ClusterModel:
    """Read a model of trajectory clusters.

    Parameters
    ----------
    path : str or path-like
        A `model.json` from `trajectories.run` or `trajectories.fit`, or the published workbook
        `cluster-definitions-all-7.xlsx` (Gezsi et al. 2024), from `download("mdd-model")`.

    Returns
    -------
    TrajectoryModel or LatentClassModel
        The score weights, scaling and cluster centres; or the hazards of the latent classes.

    Examples
    --------
    >>> import multimorb as mm
    >>> cohort = mm.simulate.cohort(n_people=2_000, n_diseases=6).cohort
    >>> result = mm.trajectories.run(cohort, target="F32", k=3, starts=5, budget=0.1)
    >>> directory = mm.save(result, "clusters", report=False)
    >>> mm.read_model(directory / "model.json").centres.shape
    (3, 4)
    """
    with files.open_file(Path(path).expanduser()) as stream:
        if compression.detect_file_kind(stream) == "workbook":
            stream.seek(0)
            return _parse_model_workbook(_read_limited_bytes(stream))
    return read_document(path, TrajectoryModel, LatentClassModel)


def _parse_model_workbook(data: bytes) -> TrajectoryModel:
    with excel.open_workbook(data) as workbook:
        sheets = [workbook.load_sheet(name).to_polars() for name in workbook.sheet_names[:3]]
    try:
        weights_sheet, centres_sheet, scaling_sheet = sheets
        weights = _parse_weights_sheet(weights_sheet)
        mean, sd = scaling_sheet.select("Centers", "Scales").cast(pl.Float64).to_numpy().T
        centres = centres_sheet.cast(pl.Float64).to_numpy()
        return TrajectoryModel.from_centres(weights, mean, sd, centres)
    except (pl.exceptions.PolarsError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            "The workbook must have the layout of the published model, with sheets of weights, "
            f"centres and scaling for four intervals ({str(error).splitlines()[0][:100]})."
        ) from error


def _parse_weights_sheet(sheet: pl.DataFrame) -> TrajectoryWeights:
    """Parse the relevances of the diseases, skipping those of the covariates and the targets."""
    rows = sheet.select(
        disease=pl.col("Disease").str.strip_chars(),
        interval=pl.col("Interval").cast(int) - 1,
        disease_interval=pl.col("IntervalOfDisease").str.extract(r"^interval(\d+)$").cast(int) - 1,
        relevance=pl.col("P").cast(float),
    ).filter(pl.col("disease_interval").is_not_null(), ~pl.col("disease").is_in(_PUBLISHED_TARGETS))
    diseases = sorted(set(rows["disease"]))
    values = np.zeros((len(diseases), 2, len(_PUBLISHED_INTERVALS)))
    for disease, interval, disease_interval, relevance in rows.iter_rows():
        lag = interval - disease_interval
        cell = (diseases.index(disease), lag, interval)
        if disease_interval < 0 or lag not in (0, 1) or values[cell]:
            raise InputError(f"{disease} is repeated, or has a lag other than 0 or 1")
        values[cell] = relevance
    return TrajectoryWeights(_PUBLISHED_INTERVALS, _PUBLISHED_TARGETS, tuple(diseases), values)
