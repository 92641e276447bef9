from otpdag.methods.method import Method


class AmortisedOTP(Method):
    built_in = "otp_amortised"
    recipes = {}
