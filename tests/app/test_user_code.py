"""A run on the user's own code is reused only while that code, and theirs that it imports, is unchanged."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from otpdag.app import user_code
from otpdag.app.config import built_in
from otpdag.app.tasks.simulator import Simulation

IMPORTS = {
    "import {0}": "plain.py",
    "from {0} import VALUE": "names.py",
    "def later():\n    import {0}": "lazy.py",
    "import importlib\nimportlib.import_module('{0}')": "by_call.py",
    "import {0}.inner.leaf": "package/inner/leaf.py",
    "from {0}.inner import leaf": "member/inner/leaf.py",
    "import {0}.unrelated": "around/__init__.py",
}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def digest(target):
    """As a new command would find it."""
    importlib.invalidate_caches()
    user_code.read_module.cache_clear()
    return user_code.code_digest({"task": {"parts": [{"_target_": target}]}})


@pytest.fixture(autouse=True)
def _importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget(tmp_path)


def forget(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.mark.parametrize(("statement", "path"), IMPORTS.items())
def test_an_edit_shows_through_any_kind_of_import_and_any_other_edit_does_not(statement, path):
    write("mine/__init__.py", "")
    write("mine/model.py", "import json, numpy, otpdag\nfrom . import middle")
    write("mine/middle.py", "from .model import *\n" + statement.format(Path(path).parts[0].removesuffix(".py")))
    write(path, "VALUE = 1")
    before = digest("mine.model.Class.method")
    write("mine/not_imported.py", "VALUE = 2")
    assert digest("mine.model.Class.method") == before
    write(path, "VALUE = 2")
    assert user_code.code_digest({"_target_": "mine.model.f"}) == before  # the process still runs the old code
    assert digest("mine.model.Class.method") != before and "mine" not in sys.modules


def test_libraries_and_built_in_options_are_not_the_users_code():
    assert {digest(target) for target in ("torch.optim.SGD", "math.exp", "statistics.mean", "absent.f")} == {None}
    assert user_code.code_digest([*built_in("task").values(), *built_in("data").values()]) is None


def test_a_package_that_pip_installed_from_a_folder_is_the_users(monkeypatch, tmp_path):
    for name in ("theirs", "ours"):
        write(f"site-packages/{name}/__init__.py", "")
        write(f"site-packages/{name}-1.dist-info/RECORD", f"{name}/__init__.py,,")
    write("site-packages/ours-1.dist-info/direct_url.json", json.dumps({"url": "file:///ours", "dir_info": {}}))
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(user_code, "_installed_from_source", user_code._installed_from_source.__wrapped__)
    assert digest("ours.f") and not digest("theirs.f")


@pytest.mark.parametrize(
    ("command", "code", "score"),
    [
        (
            "task=simulator data=file data.path=a.csv task.simulator._target_=own.f task.bounds={mean:[-9,9]}",
            "def f(parameters, n, rng):\n    return rng.normal(parameters['mean'] + VALUE, 1, (n, 1))",
            "estimate",
        ),
        (
            "task=poisson data=generated_counts method=otp_amortised +method.cost={_target_:own.f,_partial_:true}",
            "def f(value, law):\n    return (value * (VALUE - 2) * 99 - law.mean).abs()",
            "l1",
        ),
    ],
    ids=["simulator", "part"],
)
def test_a_run_is_repeated_after_an_imported_constant_is_edited(
    command, code, score, otpdag_cli, records, capsys, monkeypatch
):
    write("a.csv", "x\n" + "\n".join(str(number / 20) for number in range(20)))
    write("own.py", f"from constants import VALUE\n{code}")
    monkeypatch.setattr(Simulation, "evaluate", lambda task, fitted: {"estimate": fitted.parameters_["mean"]})
    monkeypatch.setattr(Simulation, "outputs", lambda *_: {})  # its check and intervals are slow
    reused = []
    for value in (1, 1, 3, 1):
        write("constants.py", f"VALUE = {value}")
        forget(Path.cwd())
        otpdag_cli(command, "budget=smoke")
        printed = capsys.readouterr().out
        reused.append("Already run" in printed or "Resuming" in printed)
    assert reused == [False, True, False, True]
    assert len({record.metrics[score] for record in records()}) == 2


def test_an_edit_replaces_a_failure_and_rescoring_carries_the_fit_over(otpdag_cli, records, capsys, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/extensions", Path("mine").resolve())
    command, source = f"--config-dir {folder} task=belief_net data.n_rows=60 budget=smoke", folder / "belief_net.py"
    original = source.read_text()

    def run_with(metrics, *options):
        source.write_text(f"{original}\nBeliefNet.evaluate = lambda task, fitted: {metrics}\n")
        forget(folder)
        otpdag_cli(command, *options)

    sys.modules.pop("belief_net", None)
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(SystemExit, match="nan"):
        run_with("{'score': float('nan')}")
    run_with("{'score': 1}")
    (trained,) = records()
    monkeypatch.setattr("otpdag.app.runner.train", None)
    run_with("{'score': 2}", "rescore=true")
    run_with("{'score': 2}")
    (rescored,) = records()
    assert rescored.metrics == trained.metrics | {"score": 2} and rescored.config["code"] != trained.config["code"]
    assert Path("results", rescored.folder, "model.otpdag").exists()
