# Empirical mode decomposition, from the EMD-signal package.
- does: decomposition
  names: [EMD, EEMD, CEEMDAN]
