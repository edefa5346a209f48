"""Record what `tabdet verify` expects, in a commit that says why it changed.

python -m tests.record_fingerprints
"""

import json

from tabdet.verify import checks

if __name__ == "__main__":
    checks.RECORD.write_text(json.dumps(dict(checks.run()), indent=1) + "\n")
