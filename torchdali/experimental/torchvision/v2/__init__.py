"""The place of the functions, as in torchvision."""
