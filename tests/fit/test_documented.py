"""An estimator's docstring gains the numpydoc entries that it inherits."""

import re

from otpdag import GaussianHMM


def test_inherited_entries_join_their_sections_once_and_the_example_stays_last():
    _, *parts = re.split(r"^(\w+)\n-+\n", GaussianHMM.__doc__, flags=re.MULTILINE)
    assert parts[::2] == ["Parameters", "Attributes", "Examples"]
    parameters, attributes = (re.findall(r"^(\w+) : .+\n    \S", body, re.MULTILINE) for body in parts[1:4:2])
    assert sorted(parameters) == sorted(GaussianHMM().get_params())
    assert attributes[:4] == ["means_", "covars_", "startprob_", "transmat_"]
    assert {"solver_", "converged_"} <= set(attributes) and "parameters_" not in attributes
    assert '"batch_em"' in parts[1]  # the nearest ancestor explains `method`
