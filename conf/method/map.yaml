name: map
