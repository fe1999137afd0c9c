# scikit-image, whose wavelet denoising is also used on series.
- does: decomposition
  names: [denoise_wavelet]
  assume: {axis: -1}
