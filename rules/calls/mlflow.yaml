# MLflow. Logging a model does not score it.
- does: write
  names: [save_model]
- does: load
  names: [load_model]
- does: nothing
  names: ["mlflow.*log_*", "mlflow.set_*", register_model, infer_signature]
