// Exports many sessions in one process: `node export.cjs EXPORTER [THEME] < [[session, page], ...]`.
(async () => {
  const { exportFromFile } = await import(require("node:url").pathToFileURL(process.argv[2]));
  for (const [session, page] of JSON.parse(require("node:fs").readFileSync(0, "utf8"))) {
    await exportFromFile(session, { outputPath: page, themeName: process.argv[3] || undefined }).catch(() => {});
  }
})();
