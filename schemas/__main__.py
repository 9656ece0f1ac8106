"""Writes everything that is generated: `python -m schemas`."""

from schemas.generate import generated

for path, text in generated().items():
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
        print(f"Wrote {path}")
