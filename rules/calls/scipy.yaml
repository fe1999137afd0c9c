# See also methods.yaml.
- does: keep
  names: [boxcox]
  takes: [X, lmbda]
  when: {lmbda: [given]}
- does: preprocessing
  names: [zscore, boxcox, yeojohnson, rankdata, winsorize, whiten]
- does: statistic
  names: [pearsonr, spearmanr, kendalltau, pointbiserialr, iqr, trim_mean, median_abs_deviation,
    boxcox_normmax, ttest_ind, f_oneway, mannwhitneyu, kruskal, ks_2samp, linregress, scoreatpercentile]
- does: combine
  names: [boxcox1p, expit, logit, softmax]
- does: keep
  names: [csr_matrix, csc_matrix, csr_array]
# `origin` moves a window, usually so that it ends at the current row.
- does: window
  names: [uniform_filter1d, maximum_filter1d, minimum_filter1d, convolve1d, median_filter, uniform_filter]
  when: {origin: [given]}
  assume: {axis: -1}
- does: centred-window
  names: [savgol_filter, gaussian_filter1d, uniform_filter1d, maximum_filter1d, minimum_filter1d, convolve1d]
# These filter every axis. An array of several dimensions is assumed to hold one image or spectrum per row.
- does: centred-window
  names: [medfilt, wiener, median_filter, gaussian_filter, uniform_filter]
  assume: {axis: -1}
- does: centred-window
  names: [convolve, fftconvolve]
  when: {mode: [same, reflect]}
  assume: {axis: -1}
- does: centred-window
  names: [filtfilt]
  takes: [b, denominator, X]
- does: centred-window
  names: [sosfiltfilt]
  takes: [sos, X]
- does: window
  names: [lfilter]
  takes: [b, denominator, X]
- does: window
  names: [sosfilt]
  takes: [sos, X]
- does: decomposition
  names: [detrend, hilbert]
- does: decomposition
  names: [fft, rfft]
  takes: [X, n, axis]
  assume: {axis: -1}
- does: shift
  names: [shift]
  assume: {axis: -1}
- does: keep
  names: [ifft, irfft, resample]
- does: load
  names: [loadmat, load_npz]
