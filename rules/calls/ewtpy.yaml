# The empirical wavelet transform.
- does: decomposition
  names: [EWT1D]
