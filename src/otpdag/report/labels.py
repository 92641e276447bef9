"""What a table or a figure must say of its runs, so that it hides no setting."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from otpdag.report.groups import Group, split, varied
from otpdag.report.published import METHOD_NAMES

_EXTRA_OUTPUTS = {f"task.{key}" for key in ("perplexity", "perceptual", "dino_seeds", "summary", "stability", "cores")}
_LENGTH = {"method.epochs", "method.max_steps"}


def problem(group: Group) -> dict[str, Any]:
    """The task and the data: what two runs must share for their scores to be compared."""
    settings = group.settings().items()
    return {key: value for key, value in settings if key.startswith(("task", "data", "checksum")) and _matters(key)}


def _matters(key: str) -> bool:
    return key not in _EXTRA_OUTPUTS


def typed(group: Group) -> dict[str, Any]:
    """The settings that the user's command gave."""
    overrides = (override.lstrip("+").partition("=") for override in group.first.environment.get("overrides") or ())
    keys = {key.replace("/", ".") for key, _, value in overrides if value != "null"}
    return {key: value for key, value in group.settings().items() if key in keys and _matters(key)}


def typed_for_all(groups: Sequence[Group]) -> dict[str, Any]:
    settings = [group.settings() for group in groups]
    given = {key: value for group in groups for key, value in typed(group).items()}
    return {key: value for key, value in given.items() if all(flat.get(key) == value for flat in settings)}


def distinctions(
    groups: Sequence[Group], cells: Sequence[Any] | None = None, shown: Collection[str] = ()
) -> list[dict[str, Any]]:
    """For each group, the settings that its label must name beside its method.

    Groups with the same data and `cells` value compete for one place, so all that differs between them is named. So
    is what the user typed, what varies within a method, and where a run's problem is not that of the others beside
    it; unless it is `shown` elsewhere.
    """
    indices, common = range(len(groups)), typed_for_all(groups)
    places = [
        (group.first.task["name"], group.first.data, cells and cells[index]) for index, group in enumerate(groups)
    ]
    keys = [
        {*typed(group).keys() - common.keys(), *group.parts, *["revision"] * group.first.outdated} for group in groups
    ]
    for kin in split(indices, lambda index: _recipe(groups[index])):
        whole = [groups[index] for index in kin if not groups[index].shortened]
        changing = {*varied([groups[index] for index in kin])} - _LENGTH | {*varied(whole)}
        for index in kin:
            keys[index] |= {key for key in changing if key.startswith(("method.", "trainer.", "model"))}
    for neighbours in split(indices, places.__getitem__):
        problems = [problem(groups[index]) for index in neighbours]
        for key in {key for given in problems for key in given}:
            values = [repr(given.get(key)) for given in problems]
            ((usual, _),) = Counter(values).most_common(1)
            for index, value in zip(neighbours, values, strict=True):
                keys[index] |= {key} if value != usual or ("None" in values and usual != "None") else set()
    for group, wanted in zip(groups, keys, strict=True):
        wanted -= {*shown, *(_LENGTH if group.shortened else ())}  # a shortened run is marked with its length
    for twins in split(indices, lambda index: (places[index], groups[index].method)):
        differing = varied([groups[index] for index in twins]) if len(twins) > 1 else []
        for index in twins:
            keys[index] |= set(differing)
    return [_named(group, wanted) for group, wanted in zip(groups, keys, strict=True)]


def _recipe(group: Group) -> tuple[Any, ...]:
    """What a method's defaults depend on."""
    settings = group.settings()
    keys = "task", "budget", "ablation", "method.rung"
    return group.method, "task.stay_probability" in settings, *map(settings.get, keys)


def _named(group: Group, keys: set[str]) -> dict[str, Any]:
    """The checksum is named only where no setting of the data accounts for it."""
    explained = {"checksum"} if any(key.startswith("data.") for key in keys & group.settings().keys()) else set()
    return {key: value for key, value in group.settings().items() if key in keys - explained}


def spelled(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def names(groups: Sequence[Group], cells: Sequence[Any] | None = None, shown: Collection[str] = ()) -> list[str]:
    named = zip(groups, distinctions(groups, cells, shown), strict=True)
    return [f"{group.method} {spelled(settings)}".strip() for group, settings in named]


def in_papers_words(label: str) -> str:
    method, space, settings = label.partition(" ")
    return METHOD_NAMES.get(method, method) + space + settings


def budgets(groups: Sequence[Group]) -> str:
    """Such as "cpu, and paper for otp_paper"."""
    most, *others = sorted(split(groups, lambda group: group.first.budget), key=lambda runs: runs[0].first.budget)
    methods = (
        f"{runs[0].first.budget} for {', '.join(dict.fromkeys(group.method for group in runs))}" for runs in others
    )
    return ", and ".join([most[0].first.budget, *methods])


def seeds(groups: Sequence[Group]) -> str:
    counts = [len(group.complete) for group in groups if group.complete] or [0]
    return f"{min(counts)}" + f" to {max(counts)}" * (max(counts) > min(counts))
