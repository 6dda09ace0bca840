// The judge's only tool. `settings` gives each metric's schema and the file to write.
import { writeFileSync } from "node:fs";

export default function (pi) {
  const names = Object.keys(settings.metrics);
  const reasons = Object.fromEntries(names.map((name) => [name, { type: "string" }]));
  pi.registerTool({
    name: "verdict",
    label: "Verdict",
    description: "Record your verdict: a value for every metric, and a short reason for each.",
    parameters: {
      type: "object",
      properties: { reasons: { type: "object", properties: reasons }, ...settings.metrics },
      required: names,
    },
    async execute(_id, given) {
      const metrics = Object.fromEntries(names.map((name) => [name, given[name]]));
      const reasons = names.includes("reasons") ? {} : (given.reasons ?? {});
      writeFileSync(settings.file, JSON.stringify({ metrics, reasons }));
      return { content: [{ type: "text", text: "Recorded." }], details: {}, terminate: true };
    },
  });
}
