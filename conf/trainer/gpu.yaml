# Each run locks one GPU, so the jobs of a sweep never share one.
accelerator: cuda
