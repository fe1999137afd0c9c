# Variational mode decomposition.
- does: decomposition
  names: [VMD]
