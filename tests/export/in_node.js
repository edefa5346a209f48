// Runs a model in onnxruntime-web. Doubles come and go as hexadecimal bytes, and strings as lists.
const fs = require("fs");
const ort = require("onnxruntime-web");

function tensorOf(cells) {
  if (Array.isArray(cells)) return new ort.Tensor("string", cells);
  return new ort.Tensor(new Float64Array(Uint8Array.from(Buffer.from(cells, "hex")).buffer));
}

function cellsOf({ type, data }) {
  if (type === "string") return data;
  return Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("hex");
}

async function main() {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(process.argv[2]));
  const given = Object.entries(JSON.parse(fs.readFileSync(0, "utf-8")));
  const found = await session.run(Object.fromEntries(given.map(([k, v]) => [k, tensorOf(v)])));
  console.log(JSON.stringify(session.outputNames.map((k) => [found[k].dims, cellsOf(found[k])])));
}

main().catch((error) => {
  console.error(error.message);
  process.exit(1);
});
