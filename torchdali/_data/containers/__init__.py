"""What the formats share that keep many records in one file."""
