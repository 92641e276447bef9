"""The defaults on random problems, each scored against its own truth.

They were developed on problems 0 to 99. A seed here takes the next hundred, from problem 10,000 on.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from hmmlearn import hmm
from scipy.optimize import linear_sum_assignment
from stepmix import StepMix

from otpdag import DAG, BayesianNetwork, Categorical, CategoricalHMM, GaussianHMM, Normal, PoissonHMM, TopicModel
from otpdag.fit import short_runs
from otpdag.hmm.starts import clustered
from otpdag.topics.completion import completion_log_likelihood
from scripts.bench import problems
from scripts.bench.measure import Comparison, Meter, Scores, Side
from scripts.bench.topics import fit_tomotopy

_FIRST, _FAILED, _FOUND = 10_000, 0.05, 0.15
_OURS = {"gaussian": GaussianHMM, "poisson": PoissonHMM, "categorical": CategoricalHMM}
_THEIRS = {"gaussian": hmm.GaussianHMM, "poisson": hmm.PoissonHMM, "categorical": hmm.CategoricalHMM}
_NO_MOVES = mock.patch.object(short_runs, "MOVE_ROUNDS", 0)
_ONE_VIEW: tuple[Any, ...] = (
    mock.patch.object(short_runs, "VIEWS", {"ranks": short_runs.VIEWS["ranks"]}),
    mock.patch.object(short_runs, "CHAIN_VIEWS", {}),
)
# Each of these puts plain k-means in the place of one other kind of start.
_NO_SHORT_RUNS = mock.patch("otpdag.hmm.problem.from_short_runs", lambda *_: None)
_kmeans: Any = partial(clustered, by_rank=False)
_NO_RANKS = mock.patch("otpdag.hmm.problem.clustered", lambda *given, by_rank: _kmeans(*given))
_NO_CONTEXT = mock.patch("otpdag.hmm.problem.by_context", lambda *given, reach: _kmeans(*given, 5 * reach))
_NO_SEGMENTS = mock.patch("otpdag.hmm.problem.in_segments", lambda *given, equal: _kmeans(*given, 5 + 20 * equal))

Fit = Callable[[problems.Problem, Meter, int], float]  # the log-likelihood a step that a fit reaches, from a seed


def _side(cases: Sequence[problems.Problem], fit: Fit, patches: Sequence[Any] = (), restarts: bool = False) -> Side:
    def run(meter: Meter, earlier: dict[str, Scores]) -> Scores:
        gaps = []
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            for each in patches:
                stack.enter_context(each)
            for index, case in enumerate(cases, 1):
                found = [fit(case, meter, 0)]
                while restarts and meter.seconds < earlier["otp"]["seconds"] * index / len(cases):
                    found.append(fit(case, meter, len(found)))
                gaps.append(case.truth - max(found))
        return {"failed": np.mean(np.greater(gaps, _FAILED)), "below_the_truth": np.mean(np.greater(gaps, 0))}

    return run


def _our_chain(case: problems.Problem, meter: Meter, seed: int, **options: Any) -> float:
    model = _OURS.get(case.kind, GaussianHMM)(case.n_states, transmat=case.transmat, random_state=seed, **options)
    with meter:
        model.fit(case.values)
    return model.score(case.values) / len(case.values)


def _hmmlearn(case: problems.Problem, meter: Meter, seed: int) -> float:
    """It takes no gaps, so it is fitted to the stretches between them."""
    gaps = np.isnan(case.values[:, :1])
    values = np.nan_to_num(case.values).astype(float if case.kind == "gaussian" else int)
    lengths = np.unique(gaps.cumsum()[~gaps[:, 0]], return_counts=True)[1]
    peer = _THEIRS[case.kind](case.n_states, n_iter=200, tol=1e-2, implementation="scaling", random_state=seed)
    with suppress(ValueError):  # a start can lose a state
        with meter:
            peer.fit(values[~gaps[:, 0]], lengths)
        logs = np.where(gaps, 0, peer._compute_log_likelihood(values))
        return float(np.nan_to_num(problems.forward(logs, peer.transmat_), nan=-np.inf))
    return -np.inf


def _our_mixture(case: problems.Problem, meter: Meter, seed: int, **options: Any) -> float:
    dag, frame = (
        DAG().hidden("z", Categorical(case.n_states)).observed("x", Normal(), ["z"]),
        pd.DataFrame({"x": case.values[:, 0]}),
    )
    with meter:
        model = BayesianNetwork(dag, random_state=seed, **options).fit(frame)
    return model.score(frame)


def _stepmix(case: problems.Problem, meter: Meter, seed: int) -> float:
    with meter:
        peer = StepMix(case.n_states, measurement="gaussian_diag", abs_tol=1e-6, random_state=seed, progress_bar=0).fit(
            case.values
        )
    return peer.score(case.values)


def _indices(seed: int, count: int, smoke: bool) -> range:
    return range(first := _FIRST + 100 * seed, first + (2 if smoke else count))


_NOTE = (
    f"Failed: the share of problems on which the fit ends more than {_FAILED} nats a step below the truth's own "
    "likelihood. The peer restarts for as long as otp took. Rows that begin with 'otp,' leave out parts of it."
)


def chains(seed: int, smoke: bool) -> Comparison:
    side = partial(_side, cases := [problems.chain(index) for index in _indices(seed, 96, smoke)])
    sides = {
        "otp": side(_our_chain),
        "hmmlearn": side(_hmmlearn, restarts=True),
        "otp, η = 0": side(partial(_our_chain, eta=0)),
        "otp, no moves": side(_our_chain, [_NO_MOVES]),
        "otp, one view": side(_our_chain, _ONE_VIEW),
        "otp, no short runs": side(_our_chain, [_NO_SHORT_RUNS]),
        "otp_amortised": side(partial(_our_chain, method="otp_amortised")),
    }
    return Comparison(f"{len(cases)} random HMMs", "failed", sides, _NOTE)


def wide_chains(seed: int, smoke: bool) -> Comparison:
    side = partial(_side, cases := [problems.wide_chain(index) for index in _indices(seed, 24, smoke)])
    sides = {
        "otp": side(_our_chain),
        "hmmlearn": side(_hmmlearn, restarts=True),
        "otp, no short runs": side(_our_chain, [_NO_SHORT_RUNS]),
        "otp, no short runs or ranks": side(_our_chain, [_NO_SHORT_RUNS, _NO_RANKS]),
    }
    return Comparison(f"{len(cases)} random HMMs of many columns", "failed", sides, _NOTE)


def ordered_chains(seed: int, smoke: bool) -> Comparison:
    side = partial(_side, cases := [problems.ordered_chain(index) for index in _indices(seed, 16, smoke)])
    sides = {"otp": side(_our_chain), "otp, no segments": side(_our_chain, [_NO_SEGMENTS])}
    return Comparison(f"{len(cases)} left-to-right HMMs", "failed", sides, _NOTE)


def contexts(seed: int, smoke: bool) -> Comparison:
    """Every fifth of the random HMMs, since `otp_amortised` is slow."""
    cases = [problems.chain(index) for index in _indices(seed, 96, smoke)[::5]]
    side = partial(_side, cases, partial(_our_chain, method="otp_amortised"))
    sides = {"otp_amortised": side(), "otp_amortised, no context": side([_NO_CONTEXT])}
    return Comparison(f"{len(cases)} of the random HMMs", "failed", sides, _NOTE)


def mixtures(seed: int, smoke: bool) -> Comparison:
    side = partial(_side, cases := [problems.mixture(index) for index in _indices(seed, 40, smoke)])
    sides = {
        "otp": side(_our_mixture),
        "StepMix": side(_stepmix, restarts=True),
        "otp, η = 0": side(partial(_our_mixture, eta=0)),
        "otp, no moves": side(_our_mixture, [_NO_MOVES]),
        "otp, one view": side(_our_mixture, _ONE_VIEW),
        "otp as a GaussianHMM": side(_our_chain),
        "otp_amortised": side(partial(_our_mixture, method="otp_amortised")),
    }
    return Comparison(f"{len(cases)} random mixtures", "failed", sides, _NOTE)


def _near(case: problems.Corpus, topics: np.ndarray) -> np.ndarray:
    """Whether each true topic has a match of its own."""
    distances = np.sqrt((1 - np.sqrt(case.topics) @ np.sqrt(topics).T).clip(0))
    return distances[linear_sum_assignment(distances)] <= _FOUND


def _kept_by_em(case: problems.Corpus) -> np.ndarray:
    truth = [torch.tensor(0.999 * case.topics + 0.001 / case.topics.shape[1]).float()]
    with (
        mock.patch("otpdag.topics.model.TopicProblem.starts", lambda *_: truth),
        warnings.catch_warnings(action="ignore"),
    ):
        model = TopicModel(len(case.topics), method="batch_em_kmeans", n_init=1, random_state=0).fit(case.counts)
    return _near(case, model.components_)


def topics(seed: int, smoke: bool) -> Comparison:
    # The hundred's first corpora had a part in the choice of a default, so they no longer test it.
    cases = [problems.corpus(index + 50) for index in _indices(seed, 24, smoke)]
    kept = [*map(_kept_by_em, cases)]

    def scores(fits: list[np.ndarray]) -> Scores:
        missed = [(each & ~_near(case, fit)).sum() for case, fit, each in zip(cases, fits, kept, strict=True)]
        return {
            "failed": np.mean(np.greater(missed, 0)),
            "topics_missed": sum(missed),
            "of_topics": sum(map(sum, kept)),
        }

    def ours(meter: Meter, _: object) -> Scores:
        with meter, warnings.catch_warnings(action="ignore"):
            fits = [TopicModel(len(case.topics), random_state=0).fit(case.counts).components_ for case in cases]
        return scores(fits)

    def unsearched(meter: Meter, _: object) -> Scores:
        with mock.patch("otpdag.topics.pairs.Pairs.has_exactly", lambda *_: False):
            return ours(meter, _)

    def theirs(meter: Meter, earlier: dict[str, Scores]) -> Scores:
        fits = []
        for index, case in enumerate(cases, 1):
            runs: list[Any] = []
            while not runs or meter.seconds < earlier["otp"]["seconds"] * index / len(cases):
                runs.append(fit_tomotopy(meter, case.counts, len(case.topics), 200, len(runs)))
            fits.append(max(runs, key=lambda each: completion_log_likelihood(case.counts, *each))[0])
        return scores(fits)

    note = (
        f"Failed: the share of corpora with a topic further than Hellinger {_FOUND} from its match, though Batch EM "
        "started at the truth keeps it that near. tomotopy takes 200 sweeps, and restarts for as long as otp took."
    )
    sides: dict[str, Side] = {"otp": ours, "tomotopy": theirs, "otp, no search of word pairs": unsearched}
    return Comparison(f"{len(cases)} random corpora", "failed", sides, note)


COMPARISONS = {make.__name__: make for make in (chains, wide_chains, ordered_chains, contexts, mixtures, topics)}
