"""Quicker ways through the libraries' commonest calls, with the very same results and draws.

Without pixels, nearly all of a transform's time goes on checks and on tensors of one number. Its
shortcut is compared with the real transform before it is first used, and dropped if they differ.
"""
