# Keras, standalone or as tensorflow.keras.
- does: model
  names: [Model]
  takes: [inputs, outputs]
  assume: {warm_start: 1}
- does: model
  names: [Sequential]
  assume: {warm_start: 1}
- does: model
  names: [KerasClassifier, KerasRegressor]
- does: nothing
  names: [EarlyStopping, ReduceLROnPlateau]
  # Only a metric with the prefix `val_` is computed on the validation data.
  takes: [monitor]
  when: {monitor: ["*"]}
  unless: {monitor: ["val*"]}
- does: nothing
  names: [ModelCheckpoint]
  takes: [filepath, monitor]
  when: {monitor: ["*"]}
  unless: {monitor: ["val*"]}
- does: early-stopping
  names: [EarlyStopping, ReduceLROnPlateau]
- does: checkpoint
  names: [ModelCheckpoint]
  takes: [filepath]
  when: {save_best_only: ["true"]}
- does: vocabulary  # An alphabet is a category list.
  names: [Tokenizer, TextVectorization]
  when: {char_level: ["true"], split: [character]}
- does: preprocessing
  names: [Tokenizer]
  takes: [num_words]
  when: {num_words: [given], nb_words: [given]}
- does: vocabulary
  names: [Tokenizer, StringLookup, IntegerLookup]
- does: preprocessing
  names: [Normalization, TextVectorization, Discretization]
- does: keep
  names: [to_categorical, pad_sequences, normalize, convert_to_tensor, cast, expand_dims, reshape]
- does: dataset
  names: [TimeseriesGenerator, timeseries_dataset_from_array]
- does: loss
  names: ["*.losses.*", "*.metrics.*"]
- does: load
  names: [load_model, load_data]
- does: nothing
  names: [plot_model, set_random_seed]
