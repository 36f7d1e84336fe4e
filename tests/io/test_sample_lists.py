"""Reading of sample lists, and matching of their IDs to those of a fileset."""

import polars as pl
import pytest

import multimorb as mm


def make_samples(ids, families=None):
    return pl.DataFrame({"family": families, "id": ids}, {"family": pl.String, "id": pl.String})


def find_rows(people, ids, families=None):
    return people.find_rows(make_samples(ids, families), "p.fam").tolist()


def test_family_distinguishes_samples_with_the_same_id(tmp_path):
    path = tmp_path / "keep.txt"
    path.write_text("g 1\nf 1\nf 2\n")
    assert find_rows(mm.read_people(path), ["1", "2", "1"], ["f", "g", "g"]) == [1, -1, 0]
    with pytest.raises(mm.InputError, match="column FID"):
        find_rows(mm.read_people(["1"]), ["1", "1"], ["f", "g"])


def test_case_or_leading_zeros_matter_only_if_they_distinguish_samples():
    people = mm.read_people(["7", "AB", "12"])
    assert find_rows(people, ["007", "12", "ab"]) == [0, 2, 1]
    assert find_rows(people, ["007", "7", "ab"]) == [-1, 0, -1]


def test_union_includes_headerless_or_empty_lists(tmp_path):
    contents = {"headerless.txt": "a\nb\n", "empty.txt": "", "plink.txt": "#FID\tIID\n0\tb\n0\tc\n"}
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    people = mm.read_people(*(tmp_path / name for name in contents))
    assert sorted(people.ids["id"]) == ["a", "b", "c"]


def test_ids_in_scientific_notation_from_r_are_expanded():
    people = mm.read_people(["1e+05", "100001", "1.1e+07", "1e5", "2e+300"])
    assert people.ids["id"].to_list() == ["100000", "100001", "11000000", "1e5", "2e+300"]
    assert find_rows(mm.read_people(["100000", "100001"]), ["100001", "1e+05"]) == [1, 0]


@pytest.mark.parametrize("formatted_id", ["1,000,001", "1.000.001", "1 000 001", "\uff11000001"])
def test_ids_formatted_as_numbers_are_matched(formatted_id):
    people = mm.read_people([formatted_id, "1000002"])
    assert find_rows(people, ["1000002", "1000001"]) == [1, 0]
