"""Reference fingerprints, and hashes of predictions.

python -m tests.fingerprints            compare with the recorded ones
python -m tests.fingerprints --record   record them, in a commit that says why they changed
"""

import hashlib
import json
import sys
from pathlib import Path

from tests import cases

RECORD = Path(__file__).with_suffix(".json")


def identify(model):
    predictions = cases.all_outputs(model, cases.table()[0][:100])
    return [model.fingerprint_, hashlib.sha256(predictions.tobytes()).hexdigest()]


def recorded():
    return json.loads(RECORD.read_text())


def main():
    found = {name: identify(cases.fit(name)) for name in cases.MODELS}
    if "--record" in sys.argv:
        RECORD.write_text(json.dumps(found, indent=1) + "\n")
    for name, hashes in found.items():
        print(name, hashes[0][:16], "same" if hashes == recorded()[name] else "DIFFERENT")
    return int(found != recorded())


if __name__ == "__main__":
    sys.exit(main())
