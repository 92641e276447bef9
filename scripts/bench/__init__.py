"""`otp` beside the tools that people use today: same data, same cores, same run."""
