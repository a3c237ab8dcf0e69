"""Runs the README's examples as a script, on generated images, with the installed torchdali."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

REPORT = """
if __name__ == "__main__":
    print(torchdali.__file__, list(images.shape), list(batch["images"].shape))
"""


def run_examples(folder):
    for number in range(12):
        (own := Path(folder, "train", f"class{number % 3}")).mkdir(parents=True, exist_ok=True)
        noise = Image.effect_noise((90 + number, 70), 40)
        noise.convert("RGB").save(own / f"{number}.jpg")
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    examples = "".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL))
    script = examples.replace("batch_size=256", "batch_size=4") + REPORT
    Path(folder, "examples.py").write_text(script, "utf-8")
    output = subprocess.check_output([sys.executable, "examples.py"], cwd=folder, text=True)
    assert output.endswith(" [4, 3, 224, 224]" * 2 + "\n"), output
    return output.splitlines()[-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(run_examples(scratch))
