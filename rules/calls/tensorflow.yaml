# TensorFlow's own functions. See also keras.yaml for tensorflow.keras, and methods.yaml.
- does: keep
  names: [convert_to_tensor, constant, cast, expand_dims, identity, stop_gradient, relu]
- does: statistic
  names: [reduce_mean, reduce_sum, reduce_variance, count_nonzero]
- does: spread
  names: [reduce_std]
- does: extreme
  names: [reduce_max, reduce_min]
- does: stack
  names: [concat]
- does: dataset
  names: [from_tensor_slices, from_tensors]
- does: loss
  names: ["tensorflow.nn.*_with_logits", tensorflow.losses.*]
- does: nothing
  names: [set_seed, print, tensorflow.summary.*]
