"""Output of libraries that cannot be installed with the tests. The scripts here record it."""

import json
from pathlib import Path


def load_recording(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())
