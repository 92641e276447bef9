"""Methods: each is a choice of parts for every task that it can fit. An estimator takes one, or its name."""

from otpdag.methods.amortised import AmortisedOTP
from otpdag.methods.baselines import EMAVQVAE, MAP, SVI, VQVAE, BatchEM, RacedBatchEM, RacedSVI
from otpdag.methods.exact import OTP
from otpdag.methods.external import Baseline
from otpdag.methods.method import Method
from otpdag.methods.paper import PaperOTP

__all__ = ["OTP", "AmortisedOTP", "Baseline", "PaperOTP"]

BUILT_IN: dict[str, type[Method]] = {
    each.built_in: each
    for each in (OTP, AmortisedOTP, PaperOTP, BatchEM, SVI, RacedBatchEM, RacedSVI, MAP, VQVAE, EMAVQVAE)
}
