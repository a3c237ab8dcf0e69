"""The image formats that the host decodes, except JPEG."""
