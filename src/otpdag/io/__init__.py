"""Generate, download and read data sets."""
