"""Work out which settings a table or a figure must name, so that it hides no difference between its runs."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from otpdag.report.groups import STEPS_SETTING, Group, split, varied
from otpdag.report.published import METHOD_NAMES

_EXTRA_OUTPUTS = {f"task.{key}" for key in ("perplexity", "perceptual", "dino_seeds", "summary", "stability", "cores")}
LENGTH_SETTINGS = {"method.epochs", STEPS_SETTING}


def problem(group: Group) -> dict[str, Any]:
    """The task and the data: what two runs must share for their scores to be compared."""
    settings = group.settings().items()
    return {key: value for key, value in settings if key.startswith(("task", "data", "checksum")) and _matters(key)}


def _matters(key: str) -> bool:
    return key not in _EXTRA_OUTPUTS


def overrides_of(group: Group) -> dict[str, Any]:
    """The settings that the user's command gave."""
    overrides = (override.lstrip("+").partition("=") for override in group.first.environment.get("overrides") or ())
    keys = {key.replace("/", ".") for key, _, value in overrides if value != "null"}
    return {key: value for key, value in group.settings().items() if key in keys and _matters(key)}


def common_overrides(groups: Sequence[Group]) -> dict[str, Any]:
    settings = [group.settings() for group in groups]
    given = {key: value for group in groups for key, value in overrides_of(group).items()}
    return {key: value for key, value in given.items() if all(flat.get(key) == value for flat in settings)}


def distinguishing_settings(
    groups: Sequence[Group], cells: Sequence[Any] | None = None, shown: Collection[str] = ()
) -> list[dict[str, Any]]:
    """For each group, the settings that its label must name beside its method.

    Groups with the same method, data and value in `cells` would share a place, so all that differs between them is
    named. A label also names the user's overrides, the settings that vary within its method, and those of the task or
    data that differ from its neighbours'. Settings that are `shown` elsewhere are left out of those three.
    """
    indices, common = range(len(groups)), common_overrides(groups)
    places = [(group.task_name, group.data, cells and cells[index]) for index, group in enumerate(groups)]
    keys = [
        {*overrides_of(group).keys() - common.keys(), *group.parts, *["revision"] * group.first.outdated}
        for group in groups
    ]
    for same_method in split(indices, lambda index: _recipe(groups[index])):
        whole = [groups[index] for index in same_method if not groups[index].shortened]
        changing = {*varied([groups[index] for index in same_method])} - LENGTH_SETTINGS | {*varied(whole)}
        for index in same_method:
            keys[index] |= {key for key in changing if key.startswith(("method.", "trainer.", "model"))}
    for neighbours in split(indices, places.__getitem__):
        problems = [problem(groups[index]) for index in neighbours]
        for key in {key for given in problems for key in given}:
            values = [repr(given.get(key)) for given in problems]
            ((usual, _),) = Counter(values).most_common(1)
            for index, value in zip(neighbours, values, strict=True):
                keys[index] |= {key} if value != usual or ("None" in values and usual != "None") else set()
    for group, wanted in zip(groups, keys, strict=True):
        wanted -= {*shown, *(LENGTH_SETTINGS if group.shortened else ())}  # its mark gives its length
    for same_place in split(indices, lambda index: (places[index], groups[index].method)):
        differing = varied([groups[index] for index in same_place]) if len(same_place) > 1 else []
        for index in same_place:
            keys[index] |= set(differing)
    return [_named(group, wanted) for group, wanted in zip(groups, keys, strict=True)]


def _recipe(group: Group) -> tuple[Any, ...]:
    """The settings on which a method's defaults depend."""
    settings = group.settings()
    keys = "task", "budget", "ablation", "method.rung"
    return group.method, "task.stay_probability" in settings, *map(settings.get, keys)


def _named(group: Group, keys: set[str]) -> dict[str, Any]:
    """The values of these keys. The checksum is left out if a setting of the data already explains the difference."""
    explained = {"checksum"} if any(key.startswith("data.") for key in keys & group.settings().keys()) else set()
    return {key: value for key, value in group.settings().items() if key in keys - explained}


def spelled(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def names(groups: Sequence[Group], cells: Sequence[Any] | None = None, shown: Collection[str] = ()) -> list[str]:
    named = zip(groups, distinguishing_settings(groups, cells, shown), strict=True)
    return [f"{group.method} {spelled(settings)}".strip() for group, settings in named]


def in_papers_words(label: str) -> str:
    method, space, settings = label.partition(" ")
    return METHOD_NAMES.get(method, method) + space + settings


def budgets(groups: Sequence[Group]) -> str:
    """The groups' budgets in words, such as "cpu, and paper for otp_paper"."""
    most, *others = sorted(split(groups, lambda group: group.budget), key=lambda runs: runs[0].budget)
    methods = (f"{runs[0].budget} for {', '.join(dict.fromkeys(group.method for group in runs))}" for runs in others)
    return ", and ".join([most[0].budget, *methods])


def seeds(groups: Sequence[Group]) -> str:
    counts = [len(group.complete) for group in groups if group.complete] or [0]
    return f"{min(counts)}" + f" to {max(counts)}" * (max(counts) > min(counts))
