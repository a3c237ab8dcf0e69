"""A folder for the PYTHONPATH of processes in which ``nvidia.dali`` is an alias."""
