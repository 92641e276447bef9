name: otp
