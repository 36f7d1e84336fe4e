"""The stored JSON form of a trajectory model."""

import json

import pytest

import multimorb as mm
from tests.support.cohorts import make_two_cluster_model

VERSION_1_FIELDS = {
    "format": "multimorb trajectory model",
    "format_version": 1,
    "mean": [0, 0],
    "sd": [1, 1],
    "centres": [[0, 0], [1, 0]],
    "low_confidence": {"age_under": 20, "p_at_most": 0.625},
    "targets": ["F32"],
    "bounds": [20, 40],
    "birth_onsets": True,
    "weights": {
        "I10": {"current": [1, 0.5], "previous": [0, 0.25]},
        "J45": {"current": [0.5, 0.5], "previous": [0, 0]},
    },
}


def test_version_1_model_with_byte_order_mark_is_read(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(VERSION_1_FIELDS), "utf-8-sig")
    assert mm.read_model(path).to_dict() == make_two_cluster_model().to_dict()


@pytest.mark.parametrize("name", VERSION_1_FIELDS)
@pytest.mark.parametrize("value", [None, "text", [], [[1]], {"a": 1}, float("nan"), -3, "absent"])
def test_corrupt_field_is_rejected(tmp_path, name, value):
    fields = VERSION_1_FIELDS | {name: value}
    if value == "absent":
        del fields[name]
    path = tmp_path / "model.json"
    path.write_text(json.dumps(fields))
    with pytest.raises(mm.InputError, match=r"^model\.json: "):
        mm.read_model(path)
