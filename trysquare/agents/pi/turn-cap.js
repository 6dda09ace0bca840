// Ends the session where it would ask for a reply past `settings.turns`. pi has no such cap of its own.
export default function (pi) {
  let turns = 0;

  // A request that failed is sent again, and is no turn.
  const isTurn = (message) => message?.role === "assistant" && !["error", "aborted"].includes(message.stopReason);

  // A follow-up starts pi again, on a session that has had turns already.
  pi.on("session_start", (_, context) => {
    turns = Math.max(turns, context.sessionManager.getEntries().filter(({ message }) => isTurn(message)).length);
  });

  pi.on("turn_end", ({ message }) => {
    if (isTurn(message)) turns += 1;
  });

  // Compaction comes before the next turn starts, and nobody would read the summary that it pays for.
  pi.on("session_before_compact", () => (turns >= settings.turns ? { cancel: true } : undefined));

  pi.on("turn_start", (_, context) => {
    if (turns < settings.turns) return;
    pi.appendEntry(settings.mark, { turns });
    context.abort();
  });
}
