# PyWavelets. An inverse transform keeps the taints of its coefficients.
- does: decomposition
  names: [wavedec, dwt, swt, mra, cwt, WaveletPacket]
  assume: {axis: -1}
- does: keep
  names: [waverec, iswt, imra, threshold, threshold_firm]
