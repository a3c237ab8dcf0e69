"""What DALI's PyTorch plug-in calls experimental."""
