// Exports many sessions in one process: `node export.cjs EXPORTER [THEME] < [[session, page], ...]`.
const fs = require("node:fs");
const path = require("node:path");

// For each session pi reads its templates and scripts again, which lie beside its exporter.
const read = fs.readFileSync;
const templates = new Map();
fs.readFileSync = (file, encoding) => {
  const isTemplate = encoding === "utf-8" && String(file).startsWith(path.dirname(process.argv[2]));
  if (!isTemplate) return read(file, encoding);
  if (!templates.has(file)) templates.set(file, read(file, encoding));
  return templates.get(file);
};
require("node:module").syncBuiltinESMExports();

(async () => {
  const { exportFromFile } = await import(require("node:url").pathToFileURL(process.argv[2]));
  for (const [session, page] of JSON.parse(read(0, "utf8"))) {
    await exportFromFile(session, { outputPath: page, themeName: process.argv[3] || undefined }).catch(() => {});
  }
})();
