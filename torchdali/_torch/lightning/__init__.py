"""The loaders that the Lightning data module gives each rank."""
