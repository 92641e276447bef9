name: otp_paper
