from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pgmpy.readwrite import BIFReader

from otpdag import DAG, BayesianNetwork

ROWS = ["(low, True) 0.1, 0.9;", "(>=7.5, True) 0.2, 0.8;", "(low, False) 0.3, 0.7;", "(>=7.5, False) 0.4, 0.6;"]
HEAD = """network unknown {
}
variable Dust {
  type discrete [ 2 ] { low, >=7.5 };
}
variable Smoker {
  type discrete [ 2 ] { True, False };
}
variable Cough {
  type discrete [ 2 ] { None, Dry/Wet };
}
probability ( Dust ) {
  table 0.9, 0.1;
}
probability ( Smoker ) {
  table 0.3, 0.7;
}
probability ( Cough | Dust, Smoker ) {
"""


def frozen_network(rows):
    Path("g.bif").write_text(HEAD + " \n".join(rows) + "\n}")
    frame = pd.DataFrame({"Dust": ["low"], "Smoker": [True], "Cough": ["None"]})
    return BayesianNetwork(DAG.from_bif("g.bif", frozen=True), max_steps=1, n_init=1).fit(frame)


@pytest.mark.stops_early
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_bif_rows_are_read_by_label_and_pgmpy_reads_ours(order):
    network = frozen_network([ROWS[index] for index in order])
    np.testing.assert_allclose(network.parameters_["Cough"]["None"], [0.1, 0.3, 0.2, 0.4])
    network.to_bif("out.bif")
    table = BIFReader("out.bif").get_model().get_cpds("Cough")
    assert table.get_value(Cough="None", Dust=">=7.5", Smoker="True") == pytest.approx(0.2)


def test_a_missing_bif_row_names_its_node():
    with pytest.raises(ValueError, match="Cough"):
        frozen_network(ROWS[:3])


@pytest.mark.stops_early
def test_yaml_labels_stay_text():
    Path("g.yaml").write_text("nodes:\n  on: {family: Categorical, categories: [no, 010], probs: [0.25, 0.75]}\n")
    network = BayesianNetwork(DAG.from_yaml("g.yaml"), max_steps=1).fit(pd.DataFrame({"on": ["no", "010"]}))
    assert network.parameters_["on"].iloc[0].to_dict() == pytest.approx({"no": 0.25, "010": 0.75})


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: " + "[" * 5000, "nests"),
        (BOMB, "aliases"),
        ("nodes:\n  a: {family: normal}\n  a: {family: poisson}", "twice"),
        ("nodes:\n  a: {family: normall}", "Did you mean 'normal'"),
        ("nodes:\n  a: {family: normal, parent: [b]}", "Did you mean 'parents'"),
        ("- a\n- b", "nodes:"),
    ],
    ids=range(6),
)
def test_bad_yaml_is_refused_with_its_cause(text, message):
    Path("g.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        DAG.from_yaml("g.yaml")
