"""What DALI calls experimental: dynamic mode, and its versions of torchvision's transforms."""
