# The authors' networks, costs and divergences, under Adam. `reading: text` follows the paper's text.
name: otp_paper
_target_: otpdag.methods.PaperOTP
