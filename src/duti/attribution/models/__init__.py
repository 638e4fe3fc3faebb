"""The models that can be explained, each behind the `RefittableModel` protocol."""
