"""Column names of cohort tables, in the form that `normalise_name` returns."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from multimorb.data import icd10
from multimorb.data.name_matching import normalise_name
from multimorb.io.table.table import Table


def _split_aliases(text: str) -> tuple[str, ...]:
    return tuple(text.split())


ID = _split_aliases(
    "id eid f_eid participant_eid person_id finngenid iid participant_id patient_id subject_id "
    "sample_id patid patientid personid subjectid pid rowid participant patient subject person "
    "n_eid"
)
#: Age at the end of follow-up.
AGE = _split_aliases(
    "age fu_end_age end_age age_at_end age_end exit_age age_at_exit age_at_end_of_follow_up "
    "follow_up_age censor_age censoring_age last_age age_years age_(years) "
    "age_at_death_or_end_of_followup death_fu_age"
)
SEX = _split_aliases("sex gender gender_concept_id")
INCOME = _split_aliases("income household_income")
BIRTH_DATE = _split_aliases(
    "birth_date date_of_birth dob birthdate birthday birth born birth_datetime approx_birth_date"
)
BIRTH_YEAR = _split_aliases("year_of_birth birth_year yob birthyear birth_yr byear")
BIRTH_MONTH = _split_aliases("month_of_birth birth_month mob")
BIRTH_DAY = _split_aliases("day_of_birth birth_day")
#: Follow-up ends at the earliest of the `END_DATE`, `LOST_DATE` and `DEATH_DATE` columns.
END_DATE = _split_aliases(
    "end_date end exit_date censor_date censoring_date end_of_follow_up end_of_followup "
    "follow_up_end followup_end last_follow_up last_seen"
)
LOST_DATE = _split_aliases("lost_date date_lost_to_follow_up emigration_date date_of_emigration")
DEATH_DATE = _split_aliases(
    "death_date date_of_death dod deathdate death_dt death_datetime date_death date_died "
    "deceased_date cprd_ddate"
)
DEATH_AGE = _split_aliases("death_age age_at_death age_death age_of_death deathage")
#: Indicators of death at the end of follow-up.
DIED = _split_aliases("is_dead has_died is_deceased vital_status death_status death_flag mortstat")
#: Names of an indicator, a date or an age, which the values distinguish.
DEATH = _split_aliases("died dead death deceased")
#: The start of a person's records. Recruitment is not among these, because records may precede it.
ENTRY_DATE = _split_aliases(
    "entry_date start_date date_of_entry date_entry entrydate startdate observation_start_date "
    "observation_period_start_date follow_up_start_date registration_date regstartdate"
)
ENTRY_AGE = _split_aliases(
    "entry_age age_at_entry age_entry entryage start_age age_at_start age_start"
)
#: Names of a date or an age, which the values distinguish.
ENTRY = _split_aliases(
    "entry start observation_start follow_up_start followup_start start_of_follow_up "
    "start_of_followup records_start"
)
WASHOUT = _split_aliases("washout_years")
FOLLOW_UP = set(DEATH).union(DEATH_DATE, DEATH_AGE, DIED, ENTRY_DATE, ENTRY_AGE, ENTRY, WASHOUT)
#: Replaces the name of a column that is not to be read.
HIDDEN = "(ignored)"
#: Names of a column of codes that declare its code system.
CODE_BY_SYSTEM = {
    "icd10": _split_aliases("icd10 icd_10 icd10_code icd_10_code diag_icd10 icd10cm icd10cm_code"),
    "icd9": _split_aliases("icd9 icd_9 icd9_code icd_9_code diag_icd9 icd9cm icd_9_cm icd9cm_code"),
    "read": _split_aliases("read_code readcode read_2 read_3 read2 read3 read_v2 ctv3 ctv3_code"),
    "snomed": _split_aliases("snomed snomed_code snomed_ct snomed_id snomedctconceptid sctid"),
    "phecode": _split_aliases("phecode phecodes phe_code phewas_code"),
}
CODE = (
    *_split_aliases(
        "code icd10 icd_10 icd icd10_code icd_10_code icd_code diagnosis_code diag_icd10 diag_code "
        "dx_code endpoint diagnosis disease dx diag"
    ),
    *chain.from_iterable(CODE_BY_SYSTEM.values()),
    *_split_aliases("concept_code medcode medcodeid condition"),
)
EVENT_AGE = _split_aliases(
    "event_age onset_age age_at_onset age_at_diagnosis diagnosis_age age_diag age"
)
EVENT_DATE = _split_aliases(
    "date diagnosis_date date_of_diagnosis onset_date event_date event_dt diag_date dx_date "
    "start_date admission_date admidate epistart condition_start_date"
)
VERSION = _split_aliases(
    "icdver icd_ver icd_version icdversion code_system codesystem coding_system vocabulary_id "
    "vocabulary terminology"
)
#: Columns that contain the code system in some tables, and something else in others.
POSSIBLE_VERSION = _split_aliases("code_type dx_type icd_type icd_flag code_version version system")
DEMOGRAPHIC = {HIDDEN, *ID}.union(
    AGE, SEX, INCOME, BIRTH_DATE, BIRTH_YEAR, BIRTH_MONTH, BIRTH_DAY, END_DATE, LOST_DATE, FOLLOW_UP
)
_ALL_ALIASES = DEMOGRAPHIC.union(CODE, EVENT_AGE, EVENT_DATE, VERSION, ("source", "code1", "code2"))

ICD10_AFFIX = re.compile(r"icd[\s._-]?10", re.I)
OTHER_SYSTEM_AFFIX = re.compile(r"icd[\s._-]?[89]|ctv3|\bread(?:\W?(?:code|v?[23])|\))", re.I)
_AFFIX = r"(?:age|at|of|onset|first|date|dx|icd_?10)"
#: Prefixes, suffixes and a trailing description around a code.
_AFFIXES = re.compile(
    rf"^(?:{_AFFIX}[\s._-]+)+|(?:[\s._-]+{_AFFIX})+$|\s*[ :(]\s*[a-z(]{{3}}.*$", re.I
)
_ICD10_CODE = re.compile(icd10.CODE_PATTERN)
_UKB_FIELD = re.compile(
    r"(?:participant\.)?(?:f\.?|p|x|n_|t?s_|\w+_f(?=\d+_\d+_\d+$))?(\d+)"
    r"(?:(?:[-._]|_i)(\d+)(?:[._](\d+))?)?(?:_a(\d+))?",
    re.I,
)


class UkbField(NamedTuple):
    """A UK Biobank data field, its instance (the assessment visit) and array index, from 0."""

    field_id: int
    instance: int = 0
    array_index: int = 0


def strip_affixes(name: str) -> str:
    """Return the code in a column name such as "age_F32" or "F32 Depression"."""
    return _AFFIXES.sub("", name.strip())


def parse_category(name: str) -> str | None:
    """Return the ICD-10 category in a name such as "f32", "F32.1", "age_F32" or "F32 Depression".

    ICD-9 and Read codes can have that syntax too. `code_systems.find_categories` excludes them.
    """
    code = strip_affixes(name).upper()
    return code[:3] if _ICD10_CODE.match(code) else None


def parse_ukb_field(name: str) -> UkbField | None:
    """Parse a UK Biobank column name such as "31-0.0", "f.31.0.0", "p31" or "p41280_a0"."""
    match = _UKB_FIELD.fullmatch(re.sub(r"(?<=\d) (?=[iaIA]\d)", "_", name.strip()))
    if match is None:
        return None
    return UkbField(int(match[1]), int(match[2] or 0), int(match[3] or match[4] or 0))


@lru_cache(2**12)
def is_column_name(name: str) -> bool:
    """Return whether `name` is a recognised alias, an ICD-10 code or a UK Biobank field."""
    if normalise_name(name) in _ALL_ALIASES or parse_category(name):
        return True
    is_number = name.strip().replace(".", "", 1).isdigit()
    is_date = name.count("-") >= 2
    return not is_number and not is_date and parse_ukb_field(name) is not None


def require_column(table: Table, description: str, aliases: Sequence[str]) -> int:
    """Return the index of the first of `aliases` in `table`, or raise `InputError`."""
    column = table.find_column(*aliases)
    if column is None:
        table.raise_error(
            f"There is no column for {description}. Name it {aliases[0]}. {table.format_header()}"
        )
    return column
