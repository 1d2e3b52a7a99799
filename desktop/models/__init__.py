"""The model registry, pricing and the built-in local model."""
