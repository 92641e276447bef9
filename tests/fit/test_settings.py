"""A setting that the user gives changes the fit, or is refused by name before any training."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from otpdag import DAG, BayesianNetwork, Normal, SimulatorModel
from otpdag.errors import InputError
from otpdag.methods import OTP
from scripts.bench.curved_graphs import curved_graph

# Values that no method has by default.
ODD = {"max_steps": 7, "batch_size": 5, "learning_rate": 0.0123, "eta": 50.0, "epsilon": 0.5, "tau": 0.7, "n_init": 3}
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)).cumsum(1), columns=["x", "y"])


def check_used_or_refused(estimator, data, settings):
    for name, value in settings.items():
        try:
            module, _ = clone(estimator).set_params(**{name: value}).prepare(*data)
        except InputError as error:
            assert name in str(error)
        else:
            assert getattr(module.settings, name) == value, name


def test_every_method_on_every_task(every_fit):
    estimator, data = every_fit
    estimator.set_params(**({"init": "random"} if estimator._settings().init else {}))  # which is quicker to prepare
    check_used_or_refused(estimator, data, ODD)


def test_a_curved_graph_even_where_a_value_is_the_usual_default():
    graph = curved_graph(0, 30)
    net = BayesianNetwork(graph.dag())
    check_used_or_refused(net, [graph.frame], ODD)
    module, _ = net.set_params(max_steps=600, learning_rate=0.03).prepare(graph.frame)
    assert (module.max_steps, module.settings.learning_rate) == (600, 0.03)


@pytest.mark.parametrize(
    ("method", "name"),
    [("otp", "learning_rate"), ("otp", "eta"), ("otp_amortised", "eta"), ("otp_amortised", "epsilon")],
)
def test_what_a_regression_has_no_use_for_is_refused(method, name):
    net = BayesianNetwork(DAG().input("x").observed("y", Normal(), ["x"]), method=method, **{name: ODD[name]})
    with pytest.raises(InputError, match=f"{name}=.* cannot be used"):
        net.prepare(FRAME)


def test_a_divergence_is_refused_for_a_design_even_if_it_is_the_usual_one():
    def line(parameters, n, rng, inputs):
        return rng.normal(parameters["slope"] * inputs["x"], 1, (n, 1))

    with pytest.raises(InputError, match="divergence"):
        SimulatorModel(line, {"slope": (0, 3)}, divergence="sliced").prepare(FRAME[["y"]], inputs=FRAME[["x"]])


def test_a_given_eta_holds_for_every_start_and_is_a_run_of_its_own(tasks):
    estimator, data = tasks["poisson"]
    summaries, first_etas = [], []
    for eta in (None, 1.0):
        module, _ = estimator.set_params(eta=eta).prepare(*data)
        module.in_force = {"eta": 1.0}
        first_etas.append(module.settings_in_force(0)["eta"])
        summaries.append(OTP().summary(estimator._recipe(), estimator._settings()))
    assert first_etas == [0, 1] and summaries[0] != summaries[1]
