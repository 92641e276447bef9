# @package _global_
defaults:
  - override /data: file
  - override /method: otp_amortised

task:
  name: program
  _target_: otpdag.app.tasks.program.PyroProgram
  _recursive_: false
  model:
    _target_: null  # your Pyro model, or the class of your PyroModule; other keys are its arguments
  guide:
    _target_: null  # your guide; null builds the backward map
  arguments: null  # for each argument, a column or a list of columns; null: the columns named as the arguments are
