"""The examples in the manual and in the public docstrings run, and the manual agrees with the package."""

import doctest
import json
import pydoc
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image
from sklearn.exceptions import ConvergenceWarning

import otpdag
from otpdag.app import cli
from otpdag.report import cli as report

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
COMMAND = re.compile(r"^(?:    |\| `)((?:otpdag|otpdag-report|make) [^`#\n]*)", re.MULTILINE)
WITH_EXAMPLES = [  # the changelog's commands are those of earlier releases
    name
    for name, page in PAGES.items()
    if name != "CHANGELOG.md" and re.search("```python|" + COMMAND.pattern, page.read_text(), re.MULTILINE)
]
PUBLIC = [
    *(f"{module.__name__}.{name}" for module in (otpdag, otpdag.methods, otpdag.tasks) for name in module.__all__),
    "otpdag.octis.OTPDAG",
]


def dry_run(arguments):
    """Hydra accepts every key and option, with the first value of each sweep."""
    overrides = OverridesParser.create().parse_overrides([word for word in arguments if not word.startswith("-")])
    first = [
        f"{override.get_key_element()}={next(override.sweep_string_iterator())}"
        if override.is_sweep_override()
        else override.input_line
        for override in overrides
    ]
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        assert compose("config", first, return_hydra_config=True).task.name


@pytest.fixture
def inputs(stand_in_data):
    """The files that the examples read."""
    for folder in ("examples", "results/reference/records/table1"):
        shutil.copytree(ROOT / folder, folder)
    Path("counts.csv").write_text("count\n" + "3\n30\n4\n28\n9\n" * 4)
    Path("rolls.json").write_text(json.dumps([[[60, 64], [62], [60]]] * 3))
    Path("rows.csv").write_text("fever,visits\n37,1\n39,6\n36.8,0\n39.4,5\n")
    Path("graph.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGES["docs/own-graph.md"].read_text(), re.DOTALL)[1])
    Path("photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (3, 9, 9, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/{index}.png")


@pytest.fixture
def no_display_or_server(monkeypatch):
    plt.switch_backend("agg")
    folders = {f"{name}_DIR": str(Path("wandb_home").absolute()) for name in ("DATA", "CACHE", "CONFIG")}
    quiet = {"ERROR_REPORTING": "false", "X_DISABLE_STATS": "true", "X_DISABLE_META": "true"}
    for name, value in {"MODE": "offline", **folders, **quiet}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield
    plt.close("all")
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples(page, monkeypatch, inputs, no_display_or_server):
    """Commands run at the smoke budget. Those of `make`, whose sweeps other tests run, and of GPUs are dry runs."""
    text = PAGES[page].read_text()
    if blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        assert "assert " in blocks[-1]
        exec("\n".join(blocks), {"__name__": "example"})
    for block in blocks:
        if name := re.match(r"# (\w+\.py)\n", block):
            Path(name[1]).write_text(block)
    for program, *arguments in map(shlex.split, COMMAND.findall(text)):
        if program == "make":
            plan = subprocess.run(["make", "-nC", ROOT, *arguments], capture_output=True, text=True, check=True).stdout
            for sweep in re.findall(r"bin/otpdag ([^|;\n]*)", plan):
                dry_run(shlex.split(sweep))
        elif program == "otpdag-report":
            report.main(arguments)
        elif "trainer=ddp" in arguments:
            dry_run(arguments)
        else:
            monkeypatch.setattr(sys, "argv", [program, *arguments, "budget=smoke"])
            with warnings.catch_warnings(action="default", category=ConvergenceWarning):  # four steps settle nothing
                cli.main()
    for picture in re.findall(r"!\[.*\]\((\w+\.png)\)", text):
        assert list(Path().rglob(picture)), f"The page shows {picture}, but its code does not draw it."
    assert bool(list(Path().glob("results/wandb/**/*.wandb"))) == (" logger=wandb\n" in text)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if section:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_reference_lists_every_public_name():
    assert sorted(re.findall(r"^   (otpdag\.\S+)$", (ROOT / "docs/reference.rst").read_text(), re.M)) == sorted(PUBLIC)


def docstring_examples():
    """Those of the public names and of their methods. One that several classes inherit is listed once."""
    owners = [otpdag]
    for path in PUBLIC:
        module, name = path.rsplit(".", 1)
        public = getattr(import_module(module), name)
        owners += [owner for owner in getattr(public, "__mro__", [public]) if owner.__module__.startswith("otpdag")]
    tests = (test for owner in dict.fromkeys(owners) for test in doctest.DocTestFinder().find(owner))
    return [test for test in tests if test.examples]


@pytest.mark.stops_early
def test_docstring_examples(no_display_or_server):
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    examples, runner = docstring_examples(), doctest.DocTestRunner(optionflags=flags)
    assert examples
    assert not [test.name for test in examples if runner.run(test).failed]


@pytest.mark.parametrize("name", [name for name in otpdag.__all__ if hasattr(getattr(otpdag, name), "fit")])
def test_help_explains_every_argument_of_an_estimator(name):
    estimator = getattr(otpdag, name)
    lines = pydoc.getdoc(estimator).splitlines()
    explained = {argument for line in lines for argument in line.partition(":")[0].rstrip().split(", ")}
    any_argument = {field.name for field in fields(otpdag.HMM) + fields(estimator)}
    assert explained & any_argument == {field.name for field in fields(estimator)}


@pytest.mark.parametrize("name", ["methods", "tasks"])
def test_submodules_load_on_first_use(name, monkeypatch):
    monkeypatch.delattr(otpdag, name)  # importing it has made it an attribute
    assert getattr(otpdag, name) is sys.modules[f"otpdag.{name}"]


def test_the_version_is_the_same_everywhere():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == otpdag.__version__
    assert re.search(r"^## (\d\S+)", PAGES["CHANGELOG.md"].read_text(), re.MULTILINE)[1] == otpdag.__version__
