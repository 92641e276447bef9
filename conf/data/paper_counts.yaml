name: paper_counts
_target_: otpdag.data.series.paper_counts
