"""Makes torch's own ``DataLoader`` class fast, for programs that were written for it."""
