import dataclasses

from torchdali._runtime import profile


def tune(monkeypatch, **changes):
    """Change these sizes in the profile of every device."""
    real = profile.of
    if "group_samples" in changes:
        changes.setdefault("group_factor", 1)
    monkeypatch.setattr(profile, "of", lambda device: dataclasses.replace(real(device), **changes))
