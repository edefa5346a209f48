"""Save small models in the current file format: `python -m tests.saved.record`.

Files that exist are kept, since they stand for what users have saved.
"""

import json
from pathlib import Path

from tabdet.model_files import FORMAT
from tabdet.verify.checks import identify
from tests import cases

HERE = Path(__file__).parent

if __name__ == "__main__":
    record = HERE / "expected.json"
    expected = json.loads(record.read_text()) if record.exists() else {}
    for name in [name for name in cases.MODELS if name != "boost-own-loss"]:
        path = HERE / f"format{FORMAT}-{name}.tabdet"
        if not path.exists():
            model = cases.fit(name)
            model.save(path)
            expected[path.name] = identify(model)
    record.write_text(json.dumps(expected, indent=1) + "\n")
