"""Quicker ways through torchvision's commonest transforms, with the very same random numbers.

Without pixels, nearly all of a transform's time goes on checks and on tensors of one number. Each
shortcut is compared with the real transform before it is first used, and dropped if they differ.
"""
