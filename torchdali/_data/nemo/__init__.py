"""NeMo's manifests of speech."""
