"""A web service for an exported model. It needs onnxruntime, and neither torch nor tabdet.

It is written for a model that was fitted on named columns, without `offset=`.

python examples/serve.py churn.onnx 8000
curl localhost:8000 --data '[{"age": 31, "plan": "basic", "joined": "2024-05-01", ...}]'
"""

import json
import sys
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
columns = json.loads(metadata["schema"])["columns"]


def seconds(date):
    moment = datetime.fromisoformat(date)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def as_input(column, rows):
    """A missing value is null. An absent key is an error, as it may be misspelt."""
    if not all(column["name"] in row for row in rows):
        raise ValueError(f"a row lacks {column['name']}")
    cells = [row[column["name"]] for row in rows]
    if column["kind"] == "category":
        if not all(cell is None or isinstance(cell, str) for cell in cells):
            raise ValueError(f"{column['name']} takes strings")
        return np.array([column["missing"] if cell is None else cell for cell in cells], object)
    number = seconds if column["kind"] == "datetime" else float
    try:
        return np.array([np.nan if cell is None else number(cell) for cell in cells])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{column['name']} takes a {column['kind']}: {error}") from error


def answer(rows):
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("send a list of rows, each an object with a key for every column")
    found = session.run(None, {column["input"]: as_input(column, rows) for column in columns})
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, found, strict=True)) | {"fingerprint": metadata["fingerprint"]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply = 200, answer(rows)
        except Exception as error:
            status, reply = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply, default=np.ndarray.tolist).encode())


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
