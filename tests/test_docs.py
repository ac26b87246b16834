"""The manual's Python examples run as written, and its commands have flags that exist."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import imwm_jax as iw
from imwm_jax.cli.commands import COMMANDS
from imwm_jax.cli.main import parse

pytestmark = pytest.mark.usefixtures("unoptimised")

ROOT = Path(__file__).parents[1]
PAGES = {x.name: x.read_text() for x in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {
    f"{name}-{number}": code
    for name, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
}
TEXT = "\n".join(PAGES.values()).replace("\\\n", " ")
LAUNCHES = re.findall(r"python -m ((?:benchmarks|experiments)\.\w+)([^`#\n]*)", TEXT)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": __name__})


def test_the_reference_names_everything_public():
    assert set(re.findall(r"`iw\.([A-Za-z_]+)", PAGES["api.md"])) == set(iw.__all__)


def test_the_commands_parse():
    lines = [x for x in re.findall(r"imwm ([a-z-]+ [^`#\n]*)", TEXT) if "--out=" in x]
    assert {line.split()[0] for line in lines} == COMMANDS.keys() - {"inspect"}
    for line in lines:
        assert parse(COMMANDS[line.split()[0]], shlex.split(line)).out


def test_the_launchers_flags_exist():
    # Launchers define flags of the same names, so each gets a fork of one warm process.
    code = """
import os, runpy, shlex, sys
import imwm_jax.api.evaluation
for module, flags in zip(sys.argv[1::2], sys.argv[2::2]):
    if not (child := os.fork()):
        sys.argv = [module, *shlex.split(flags), "--only_check_args"]
        try:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        except SystemExit as end:
            os._exit(bool(end.code))  # An orderly exit takes longer than all the rest.
    assert os.waitpid(child, 0)[1] == 0, module
"""
    arguments = [part for launch in LAUNCHES for part in launch]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    launchers = [x for x in ROOT.glob("[be]*/*.py") if '__name__ == "__main__"' in x.read_text()]
    assert {f"{x.parent.name}.{x.stem}" for x in launchers} == {name for name, _ in LAUNCHES}
