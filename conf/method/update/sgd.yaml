_target_: torch.optim.SGD
_partial_: true
