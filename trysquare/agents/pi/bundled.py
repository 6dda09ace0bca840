"""The extensions that come with the harness, which lie beside this file."""

import json
from pathlib import Path


def bundled(folder: Path, name: str, settings: object) -> str:
    """Copies one into a folder, with its settings on its first line, and gives its path."""
    source = Path(__file__).with_name(f"{name}.js").read_text("utf-8")
    path = folder / f"{name}.js"
    path.write_text(f"const settings = {json.dumps(settings)};\n{source}", "utf-8")
    return str(path)
