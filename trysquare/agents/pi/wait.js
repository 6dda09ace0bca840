// Waits out a rate limit, so that the turns already paid for are kept.
//
// pi's own `retry.provider.maxRetries` would obey retry-after too. But it waits where nobody can see, hides the
// error's words, and also retries a spent quota. Here each wait goes in a journal, whose reader stops the
// agent's clock, and ends the agent when no wait will help.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const RATE_LIMIT = /\b429\b|rate.?limit|too many requests|throttl/i;
const LONGEST_BACK_OFF = 30;

function secondsAsked(headers) {
  if (headers["retry-after-ms"]) return Number(headers["retry-after-ms"]) / 1000;
  const after = headers["retry-after"];
  return Number(after) || (Date.parse(after) - Date.now()) / 1000;
}

function secondsSaid(error) {
  return Number(/(?:try again|retry) (?:in|after) ([\d.]+) ?s/i.exec(error)?.[1]);
}

async function wait(error, seconds) {
  appendFileSync(settings.journal, `${JSON.stringify({ kind: "failed", error, wait: seconds })}\n`);
  await sleep(Math.min(seconds * 1000, 2 ** 31 - 1));
}

export default function (pi) {
  let status, asked, limitedReply;
  let failures = 0;

  pi.on("before_provider_request", () => {
    status = asked = undefined;
  });

  pi.on("after_provider_response", (response) => {
    status = response.status;
    asked = secondsAsked(response.headers);
  });

  // This comes before pi's own retries, which know nothing of what the provider asked for.
  pi.on("turn_end", async ({ message, messageEntryId }) => {
    const error = String(message.errorMessage);
    const isLimited = message.stopReason === "error" && (status === 429 || RATE_LIMIT.test(error));
    limitedReply = isLimited ? messageEntryId : undefined;
    failures = isLimited ? failures + 1 : 0;
    if (isLimited) {
      const backOff = Math.min(2 ** (failures - 1), LONGEST_BACK_OFF);
      const seconds = [asked, secondsSaid(error), backOff].find((each) => each > 0);
      await wait(status === 429 && !error.startsWith("429") ? `429 ${error}` : error, seconds);
    }
  });

  // Once pi's retries are used up, the request is sent again as they do it: without the failed reply.
  pi.on("agent_before_settle", ({ entries }) => {
    if (!limitedReply) return;
    const omission = { type: "context_edit", targetId: limitedReply, replacement: null };
    limitedReply = undefined;
    return { entries: [...entries, omission], continue: true };
  });
}
