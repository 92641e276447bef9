"""The `batch_em` baseline: exact EM (Dempster, Laird & Rubin 1977), for a graph whose unknowns need no sampling."""

from torch import Tensor

from otpdag.errors import NotApplicableError
from otpdag.fit.em import EMModule
from otpdag.network.declaring.model import Network
from otpdag.network.fitting.modules import NetworkLearner
from otpdag.network.inference.coupling import RowCoupling


def check_enumerable(network: Network, coupling: RowCoupling, rows: Tensor) -> None:
    """Refuse a graph that has no exact E-step on these rows."""
    if network.simulates:
        raise NotApplicableError("batch_em needs a likelihood, and a mechanism only draws. Use method='otp'.")
    if sampled := coupling.plan(network, rows).sampled:
        raise NotApplicableError(
            f"batch_em cannot enumerate the states of {', '.join(map(repr, sampled))}: a number or count "
            "with children must be observed in every row, unless it and they are Normal, or it is a Normal trait above "
            "discrete items. Use method='otp'."
        )


class NetworkEMModule(EMModule, NetworkLearner):
    """EM, with the same starts, choice among them and smoothing as `otp`."""
