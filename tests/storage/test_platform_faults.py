"""Platforms without POSIX-only calls, and writes that fail."""

import os
import resource
from pathlib import Path

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, run_cli, run_cli_json, run_cli_subprocess, write_frames


def test_files_are_read_and_replaced_without_posix_only_calls(monkeypatch):
    def train_and_recommend():
        run_cli("train --ratings ratings.csv --model baseline --out model.ursim --cache-size 0")
        return run_cli_json("recommend model.ursim --user u1")

    write_frames()
    expected = train_and_recommend()
    Path("model.ursim").unlink()
    for name in ("preadv", "pread", "getegid", "geteuid", "getgid", "getuid", "fchown", "chown"):
        monkeypatch.delattr(os, name)
    assert train_and_recommend() == expected
    assert train_and_recommend() == expected, "after model.ursim was replaced"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_workbook_on_a_full_disk_is_a_resource_error():
    run_cli(f"train {SMALL_DEMO_FLAGS} --model popularity --out model.ursim")
    Path("full.xlsx").symlink_to("/dev/full")
    assert "No space left on device" in get_cli_error("recommend model.ursim --all-users --out full.xlsx", 4)


@pytest.mark.parametrize("users", ["--user 1", "--all-users"], ids=["on close", "on a row"])
def test_a_workbook_whose_temporary_files_cannot_be_written_is_a_resource_error(users):
    run_cli(f"train {SMALL_DEMO_FLAGS} --model popularity --out model.ursim")
    command = f"recommend model.ursim {users} --out lists.xlsx"
    run_cli(command)
    expected = Path("lists.xlsx").read_bytes()
    result = run_cli_subprocess(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)))
    assert result.returncode == 4
    assert "set TMPDIR" in result.stderr
    assert "Traceback" not in result.stderr
    assert "Exception ignored" not in result.stderr
    assert Path("lists.xlsx").read_bytes() == expected
