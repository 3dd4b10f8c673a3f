"""Put a model to work elsewhere: its rules as SQL, the model as ONNX, and scoring on Spark."""
