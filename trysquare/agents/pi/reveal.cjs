// Loaded into the Node that a launcher starts, to tell how it was started.
const { execPath, execArgv, argv, env } = process;
require("node:fs").writeSync(1, `\ntrysquare: ${JSON.stringify({ node: [execPath, ...execArgv], argv: argv.slice(1), env })}\n`);
