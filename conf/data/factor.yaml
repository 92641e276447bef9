name: factor
