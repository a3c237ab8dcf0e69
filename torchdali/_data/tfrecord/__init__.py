"""TensorFlow's TFRecord."""
