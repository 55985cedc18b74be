_target_: lightning.pytorch.loggers.MLFlowLogger
experiment_name: endec
tracking_uri: null  # null selects MLFLOW_TRACKING_URI, or else mlflow.db in the working directory
