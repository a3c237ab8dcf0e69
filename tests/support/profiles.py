import dataclasses

from torchdali._runtime import profile


def tune(monkeypatch, **changes):
    """Change these sizes in the profile of every device."""
    real = profile.of
    monkeypatch.setattr(profile, "of", lambda device: dataclasses.replace(real(device), **changes))
