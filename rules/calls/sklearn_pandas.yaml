- does: column-pipeline
  names: [DataFrameMapper]
