// Tells the address, key and headers that pi would use for each of `settings.wanted`, a provider and a pattern.
import { writeSync } from "node:fs";

export default function (pi) {
  pi.on("session_start", async (_event, { model: chosen, modelRegistry }) => {
    const found = {};
    for (const [provider, pattern] of settings.wanted) {
      const offered = modelRegistry.getAll().filter((each) => each.provider.toLowerCase() === provider);
      const named = offered.find((each) => each.id.toLowerCase().includes(pattern)) ?? offered[0];
      const model = chosen?.provider.toLowerCase() === provider ? chosen : named;
      if (!model) continue;
      const auth = await modelRegistry.getApiKeyAndHeaders(model);
      found[model.provider] = { api: model.api, url: model.baseUrl, auth };
    }
    writeSync(1, `\ntrysquare: ${JSON.stringify(found)}\n`);
    process.exit(0);
  });
}
