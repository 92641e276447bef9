# A part: method/divergence=energy
_target_: my_code.energy_distance
_partial_: true
