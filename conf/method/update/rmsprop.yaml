_target_: torch.optim.RMSprop
_partial_: true
