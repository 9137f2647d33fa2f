import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, write_file


def test_the_wheel_runs_outside_the_checkout():
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert {path.name for path in Path("site").iterdir() if "dist-info" not in path.name} == {"ursim", "recsys_core"}
    Path("empty").mkdir()
    options = {"cwd": "empty", "env": os.environ | {"PYTHONPATH": str(Path("site").absolute())}, "text": True}
    assert "site/ursim" in subprocess.check_output([sys.executable, "-c", "import ursim; print(ursim)"], **options)
    # The second needs the report's templates, and the third the studies' YAML.
    for command, text in (("preprocess", "Table 1"), ("compare --models baseline", "RMSE"), ("reproduce", "sarwar")):
        assert text in subprocess.check_output([sys.executable, "-m", "ursim", *command.split()], **options)


def make(*words, **options):
    return subprocess.run(
        ["make", "-C", ROOT, f"VENV={Path('env').absolute()}", *words], capture_output=True, text=True, **options
    )


def fake_python(path, version):
    pretending = f"import sys; sys.version_info = {version}; exec(sys.argv[1])"
    Path(write_file(path, f'#!/bin/sh\nexec {sys.executable} -c "{pretending}" "$2"\n')).chmod(0o755)
    return Path(path).absolute()


def test_make_checks_pythons_version_before_it_builds_anything():
    done = make("demo", f"PYTHON={fake_python('old', (3, 13))}")
    assert done.returncode
    assert "needs Python 3.14 or newer" in done.stderr
    assert "is version 3.13" in done.stderr
    assert not Path("env").exists()


@pytest.mark.parametrize(("present", "rebuilt"), [((3, 13), True), (sys.version_info[:2], False)])
def test_make_replaces_an_environment_of_another_python(present, rebuilt):
    fake_python("env/bin/python", present)
    for name in ("pyvenv.cfg", "installed"):
        write_file(f"env/{name}", "")
    assert ("venv --clear" in make("-n", "demo", f"PYTHON={sys.executable}").stdout) == rebuilt


@pytest.mark.parametrize(
    ("installed", "expected"),
    [(["python3.14", "python3.15"], "python3.14"), (["python3.15", "python3"], "python3.15"), (["python3"], "python3")],
)
def test_make_defaults_to_an_installed_python(installed, expected):
    for name in installed:
        fake_python(f"bin/{name}", (3, 14) if name == "python3.14" else (3, 15))
    for name in ("make", "cat"):
        Path("bin", name).symlink_to(shutil.which(name))
    assert f"\n{expected} -m venv" in make("-n", "demo", env={"PATH": str(Path("bin").absolute())}).stdout
