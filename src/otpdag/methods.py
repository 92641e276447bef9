"""Method objects, to pass as an estimator's `method` where a name such as "otp" is not enough.

An object can change a method's settings, replace one of its parts, or wrap another library as a baseline.
"""

from otpdag.fit.external import Baseline
from otpdag.fit.method import OTP, AmortisedOTP, ByName, PaperOTP

__all__ = ["OTP", "AmortisedOTP", "Baseline", "ByName", "PaperOTP"]
