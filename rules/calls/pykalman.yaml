# `smooth` reads the whole series. `filter` is causal, and is left as unknown code.
- does: decomposition
  names: [KalmanFilter, UnscentedKalmanFilter]
