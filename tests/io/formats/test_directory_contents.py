"""Which files of a directory or an archive are parts of its table."""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import load_test_dataset, make_zip, write_file

from recsys_core.errors import DataError


def write_part(path, user):
    return write_file(path, f"user,item\n{user},x\n")


def read_users(source="table"):
    return load_test_dataset(events=source).user_ids


@pytest.mark.parametrize(
    "name",
    ["a.csv~", "a.csv.bak", "b.csv.tmp", "b.csv._COPYING_", "a.csv.metadata", "~$a.xlsx", "Thumbs.db", "manifest"],
)
def test_auxiliary_files_are_skipped(name):
    write_part("table/a.csv", "current")
    write_part(f"table/{name}", "stale")
    assert read_users() == read_users("table/*") == ["current"]


def test_a_pattern_may_name_an_auxiliary_suffix():
    write_part("table/a.bak", "stale")
    assert read_users("table/*.bak") == ["stale"]


def test_empty_parts_are_skipped():
    write_file("table/day=1/0.csv.gz", gzip.compress(b""))
    write_file("table/day=2/0.csv", "\n")
    with pytest.raises(DataError, match="only empty files"):
        read_users()
    write_file("table/day=3/0.csv", "user,item\na,x\n")
    assert load_test_dataset(events="table", item_column="day").item_ids == ["3"]


def test_one_part_in_two_formats_is_rejected():
    content = Path(write_part("table/a.csv", "a")).read_bytes()
    write_file("table/a.csv.gz", gzip.compress(content))
    with pytest.raises(DataError, match="one table in two formats"):
        read_users()
    assert read_users("table/*.gz") == ["a"]


def test_linked_directories_are_read_once():
    write_part("table/new/0.csv", "a")
    write_part("archive/0.csv", "b")
    for name, target in {"latest": "new", "old": "../archive", "older": "../archive", "parent": ".."}.items():
        Path("table", name).symlink_to(target)
    dataset = load_test_dataset(events="table")
    assert (dataset.user_ids, dataset.ratings.data.tolist()) == (["a", "b"], [1, 1])


def test_documents_and_markers_in_a_zip_are_skipped():
    members = {"out/part-0.csv": "user,item\na,x\n", "out/_SUCCESS": "", "README.txt": "Events"}
    assert read_users(write_file("table.zip", make_zip(members))) == ["a"]


def test_a_tar_archive_is_rejected():
    write_part("table/0.csv", "a")
    with pytest.raises(DataError, match="is a tar archive"):
        read_users(shutil.make_archive("table", "gztar", "table"))


def test_a_spark_streaming_log_selects_the_committed_files():
    for user in ("compacted", "committed", "uncommitted"):
        write_file(f"table/user={user}/part-{user}.csv", "item,quantity\nx,1\n")
    for batch, user in {"9.compact": "compacted", "10": "committed"}.items():
        entry = {"path": f"s3a://bucket/table/user={user}/part-{user}.csv", "action": "add"}
        write_file(f"table/_spark_metadata/{batch}", f"v1\n{json.dumps(entry)}")
    assert read_users() == ["committed", "compacted"]


def test_databricks_markers_select_the_committed_files():
    for transaction_id, user in enumerate(["overwritten", "current", "uncommitted"]):
        write_part(f"table/part-0-tid-{transaction_id}-a.csv", user)
        write_file(f"table/_started_{transaction_id}", "")
    write_file("table/_committed_0", json.dumps({"added": ["part-0-tid-0-a.csv"], "removed": []}))
    write_file("table/_committed_1", json.dumps({"added": ["part-0-tid-1-a.csv"], "removed": ["part-0-tid-0-a.csv"]}))
    assert read_users() == ["current"]


@pytest.mark.parametrize("marker", ["_committed_1", "_spark_metadata/0"])
def test_a_corrupt_commit_log_is_rejected(marker):
    write_part("table/0.csv", "a")
    write_file(f"table/{marker}", "v1\n{")
    with pytest.raises(DataError, match="is not a valid"):
        read_users()


def test_a_multi_part_delta_checkpoint_is_used_only_if_complete():
    Path("table/_delta_log").mkdir(parents=True)
    for version, part_number, user in [(3, 1, "a"), (3, 2, "b"), (4, 1, "uncommitted")]:
        write_part(f"table/{user}.csv", user)
        name = f"{version:020}.checkpoint.{part_number:010}.{2:010}.parquet"
        pq.write_table(pa.table({"add": [{"path": f"{user}.csv"}]}), f"table/_delta_log/{name}")
    assert read_users() == ["a", "b"]


@pytest.mark.parametrize("path", ["../source/0.csv", "s3://bucket/0.csv", "/source/0.csv"])
def test_a_delta_file_outside_the_table_is_rejected(path):
    write_part("source/0.csv", "a")
    write_part("table/0.csv", "b")
    write_file(f"table/_delta_log/{0:020}.json", json.dumps({"add": {"path": path}}))
    with pytest.raises(DataError, match="not relative to the table"):
        read_users()


@pytest.mark.parametrize(
    ("marker", "format_name"),
    [
        ("delete_delta_0000002_0000002_0000/bucket_00000", "Hive ACID"),
        ("base_0000001/bucket_00000", "Hive ACID"),
        ("manifest/manifest-list-1", "Paimon"),
        ("metadata/v1.metadata.json.gz", "Iceberg"),
    ],
)
def test_tables_with_unsupported_logs_are_rejected(marker, format_name):
    write_part("table/0.csv", "a")
    write_file(f"table/{marker}", "{}")
    with pytest.raises(DataError, match=format_name):
        read_users()
