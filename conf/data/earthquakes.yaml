name: earthquakes
_target_: otpdag.data.series.earthquakes
