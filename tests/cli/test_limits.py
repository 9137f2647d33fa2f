"""Each size limit is exceeded in a real process, under resource limits on memory and CPU time."""

import gzip
import resource

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, run_cli_subprocess, write_file


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def build_alias_bomb():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["l0: &l0 [1]", *levels])


HUNDRED_VALUES = ",".join(map(str, range(1, 101)))
CASES = {
    "config size": (lambda: "# x\n" * 300_000, "compare -c file", 2, "1,000,000 bytes"),
    "nesting": (lambda: "k: " + "[" * 25 + "]" * 25, "compare -c file", 2, "20 levels"),
    "endless nesting": (lambda: "k: " + "[" * 100_000, "compare -c file", 2, "nest"),
    "aliases": (build_alias_bomb, "compare -c file", 2, "aliases"),
    "a cycle": (lambda: "k: &k [*k]", "compare -c file", 2, "aliases"),
    "grid": (str, f"knn --k {HUNDRED_VALUES} --seed {HUNDRED_VALUES} --lambda-user {HUNDRED_VALUES}", 2, "10,000"),
    "fits": (str, f"knn --k {HUNDRED_VALUES} --split kfold --folds 100 --repeats 100", 2, "100,000 fits"),
    "line": (lambda: "1," * 2**24, "preprocess --ratings file", 3, "16 MB"),
    "columns": (lambda: "1," * 100_001 + "\n", "preprocess --ratings file", 3, "100,000"),
    "decompression": (
        lambda: gzip.compress(b"1,2,3" + b" " * 2**20 + b"\n") * 2000,
        "preprocess --ratings file",
        3,
        "decompresses past",
    ),
    "demo": (str, "preprocess --demo-users 20000000 --memory 2GB", 4, "needs about"),
}


@pytest.mark.parametrize("name", CASES)
def test_exceeding_a_limit_is_reported(name):
    build_content, command, exit_code, expected_text = CASES[name]
    write_file("file", build_content())
    result = run_cli_subprocess(command, preexec_fn=set_resource_limits)
    assert (result.returncode, expected_text in result.stderr) == (exit_code, True), result.stderr


def test_a_run_over_the_memory_limit_is_rejected_with_its_estimate():
    data_flags = "--dataset demo --demo-users 3000 --demo-items 30000 --demo-features 8 --memory 1GB"
    message = get_cli_error(f"train {data_flags} --model knn-content --model-size 20000 --out m", 4)
    assert "needs about" in message
    assert "--model-size" in message
    assert "needs about" in get_cli_error(f"baseline {SMALL_DEMO_FLAGS} --memory 10MB", 4)
