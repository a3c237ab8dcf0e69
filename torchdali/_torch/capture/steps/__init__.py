"""What can be recorded, and the edits that replay it."""
