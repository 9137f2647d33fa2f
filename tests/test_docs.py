"""Runs the examples in the manual and in each command's help on small synthetic files, and checks the links."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, SMALL_DEMO_FLAGS, run_cli, run_shell, write_file, write_frames

from recsys_core.config import sweeps
from recsys_core.errors import format_flag
from ursim.main import main

PAGE_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGE_TEXTS = {page.name: page.read_text() for page in PAGE_PATHS}


def find_code_blocks(text, languages="sh|yaml|python"):
    return re.findall(rf"^```({languages})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def input_files():
    ratings, _ = write_frames()
    ratings[["user", "item"]][:5].to_csv("pairs.csv", index=False)
    ratings[["item", "rating"]][:5].to_csv("history.csv", index=False)


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize("page", [name for name, text in PAGE_TEXTS.items() if find_code_blocks(text)])
def test_page_examples_run(page):
    namespace = {"__name__": __name__}
    for language, code in find_code_blocks(PAGE_TEXTS[page]):
        if re.match(r"# \w+\.(yaml|py)\n", code):  # A file for the page's commands.
            write_file(code.split()[1], code)
        elif language == "python":
            exec(code, namespace)
        else:
            for line in code.splitlines():
                run_cli(line.removeprefix("ursim ")) if line.startswith("ursim ") else run_shell(line)


def test_console_blocks_use_existing_flags_and_make_targets(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [
        line
        for text in PAGE_TEXTS.values()
        for _, code in find_code_blocks(text, "console")
        for line in code.splitlines()
    ]
    for _, program, *arguments in (shlex.split(line, comments=True) for line in lines):
        if program == "ursim":
            # Parsing alone accepts any flag, as it may be a setting of a plug-in.
            context = main.commands[arguments[0]].make_context(arguments[0], arguments[1:])
            known_flags = {flag for parameter in context.command.get_params(context) for flag in parameter.opts}
            known_flags |= {
                format_flag(name) for code in sweeps.load_plugins(context.params) for name in code.get_specs()
            }
            flags = {token.partition("=")[0] for token in arguments if re.match(r"--?[a-z]", token)}
            assert flags <= known_flags, arguments
        elif program == "make":
            for variable in (token.partition("=")[0] for token in arguments if "=" in token):
                assert f"$({variable})" in (ROOT / "Makefile").read_text(), arguments
            assert subprocess.run(["make", "-n", *arguments], cwd=ROOT, capture_output=True).returncode == 0


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize("name", [name for name in main.commands if name != "download"])
def test_each_commands_help_has_an_example_that_runs(name):
    example = re.search(rf"Example:\s+ursim ({name}.*)", run_cli(f"{name} --help").stdout)[1]
    run_cli(f"train {SMALL_DEMO_FLAGS} --draws 4 --out model.ursim")
    write_file("pairs.csv", "user,item\n7,12\n")
    assert run_cli(example.replace("--dataset demo", SMALL_DEMO_FLAGS)).output


def test_the_settings_page_is_current():
    expected = subprocess.check_output([sys.executable, ROOT / "docs/settings.py"], text=True)
    assert expected == PAGE_TEXTS["settings.md"], "Run `make docs`."


def list_anchors(text):
    headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_link_targets_exist():
    for page in [*PAGE_PATHS, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            path = page.parent / Path(target or page.name)
            assert path.exists(), (page, target)
            assert not anchor or anchor in list_anchors(path.read_text()), (page, anchor)


@pytest.mark.parametrize("name", main.commands)
def test_help_is_short_and_help_all_is_complete(name):
    short_help, full_help = (run_cli(f"{name} {option}").stdout for option in ("--help", "--help-all"))
    assert short_help.count("\n") < 60
    assert "--lambda-user" not in short_help
    assert short_help == full_help or "--help-all lists" in short_help
    flags = [flag for option in main.commands[name].params for flag in option.opts if flag.startswith("--")]
    missing_flags = {flag for flag in flags if not re.search(rf"^  (\S+, )*{flag}\b", full_help, re.MULTILINE)}
    assert missing_flags <= {"--help-all"}


def test_command_summaries_are_not_truncated():
    assert not re.search(r"\w\.\.\.$", run_cli("--help").stdout, re.MULTILINE)
