"""Clips from video files and from folders of frames."""
