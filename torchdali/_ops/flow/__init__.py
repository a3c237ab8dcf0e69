"""Optical flow: the motion between the frames of a sequence."""
