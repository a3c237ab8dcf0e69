"""What stands in for torch's loader and torchvision's transforms."""
