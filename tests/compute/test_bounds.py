"""Kernels run without bounds checks in production, so their tests run a second time with the checks enabled."""

import ast
import os
import subprocess
import sys

from support import ROOT

KERNEL_TESTS = (
    "test_sparse.py",
    "test_event_log.py",
    "test_label_cap.py::test_the_selection_matches_the_reference",
    "test_dictionary_encoding.py",
    "test_baseline.py",
    "test_neighbours.py",
    "test_neighbours_at_scale.py::test_on_demand_neighbours_match_a_stored_table[pearson-baseline-False-baseline]",
    "test_factorisation.py",
    "test_bayes.py",
    "test_bayes_corrections.py",
    "test_ranking_kernels.py",
    "test_slim_kernels.py",
    "test_bpr_kernels.py",
    "test_content_ranking.py::test_neighbour_search_is_exact_with_ties",
    "test_blend_kernels.py",
    "test_dense_products.py",
    "test_attributions.py",
    "test_top_n.py",
    "test_sequential_models.py",
)
KERNEL_DECORATORS = {"kernel", "reduction_kernel"}


def find_kernel_names():
    """As `module.function`, which is how numba's cache index files start."""
    return {
        f"{path.stem}.{node.name}"
        for path in (ROOT / "recsys_core").rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and KERNEL_DECORATORS.intersection(map(ast.unparse, node.decorator_list))
    }


def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path):
    # numba's cache key ignores NUMBA_BOUNDSCHECK, so this run needs a separate cache directory.
    cache_directory = tmp_path / "compiled"
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache_directory)}
    directories = {path.name: path.parent for path in (ROOT / "tests").rglob("test_*.py")}
    test_ids = [f"{directories[test_id.partition('::')[0]]}/{test_id}" for test_id in KERNEL_TESTS]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *test_ids]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout

    kernel_names = find_kernel_names()
    compiled_names = {path.name.partition("-")[0] for path in cache_directory.rglob("*.nbi")}
    assert len(kernel_names) > 50
    assert not kernel_names - compiled_names, "Add a test of each of these kernels to KERNEL_TESTS."
