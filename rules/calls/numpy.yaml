# See also methods.yaml.
- does: read
  names: [loadtxt, genfromtxt]
- does: load
  names: [load]
- does: write
  names: [save, savetxt, savez, savez_compressed]
  takes: [path, X]
- does: array
  names: [array, asarray, ascontiguousarray]
- does: keep
  names: [expand_dims, atleast_2d, float32, float64, int32, int64, rint, around, radians, triu,
    tril, pad, matrix, irfft, ifft, real, angle]
- does: transpose
  names: [swapaxes, moveaxis]
- does: reorder
  names: [flip, flipud]
- does: apply
  names: [apply_along_axis]
  takes: [func, axis, X]
- does: combine
  names: [where]
  takes: [condition, then]
  when: {then: [given]}
- does: positions
  names: [where, flatnonzero, argwhere, arange]
- does: combine
  names: [select, digitize, logical_and, logical_or, interp]
- does: stack
  names: [concatenate, vstack, row_stack, r_]
- does: join
  names: [hstack, column_stack, dstack, c_]
- does: new-axis
  names: [stack]
- does: drop
  names: [delete]
- does: without
  names: [setdiff1d]
- does: pieces
  names: [split, array_split, vsplit]
- does: empty
  names: [eye, identity, zeros, ones, empty, full, zeros_like, ones_like, empty_like, full_like]
- does: least-squares
  names: [lstsq]
- does: transpose
  names: [pinv]
- does: statistic
  names: [count_nonzero, corrcoef, bincount, histogram, polyfit, svd, eig, eigh, norm]
- does: shuffle
  names: [permutation]
- does: shuffle
  names: [shuffle]
  assume: {inplace: 1}
- does: sample
  names: [choice]
  takes: [X, size, replace]
  when: {replace: ["false"]}
- does: resampling
  names: [choice]
- does: centred-window
  names: [convolve, correlate]
  when: {mode: [same]}
  assume: {axis: -1}
- does: window
  names: [convolve, correlate]
  assume: {axis: -1}
- does: window
  names: [sliding_window_view]
- does: centred-window
  names: [gradient]
- does: decomposition
  names: [fft, rfft]
  takes: [X, n, axis]
  assume: {axis: -1}
- does: generator
  names: [default_rng, RandomState]
- does: nothing
  names: [seed, set_printoptions]
- does: simulate
  names: [linspace, logspace, meshgrid, numpy.random.*]
- does: duration
  names: [timedelta64]
