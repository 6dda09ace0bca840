// The judge's only tool. `settings` gives each metric's schema and the file to write.
import { writeFileSync } from "node:fs";

// Text that spells a boolean or a number would be counted as neither.
const isMistyped = (value) => typeof value === "string" && /^\s*(true|false|[-+]?\d+(\.\d+)?)\s*$/i.test(value);

export default function (pi) {
  let chancesLeft = 2;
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
      const mistyped = names.filter((name) => isMistyped(given[name]));
      if (mistyped.length && chancesLeft-- > 0) {
        throw new Error(`${mistyped.join(", ")}: give a JSON boolean or number, without quotes. Call verdict again.`);
      }
      return { content: [{ type: "text", text: "Recorded." }], details: {}, terminate: true };
    },
  });
}
