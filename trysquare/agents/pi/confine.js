// Keeps the `subagent` tool to the definitions that the cell declares, listed in `settings.names`.
export default function (pi) {
  pi.on("tool_call", ({ toolName, input }) => {
    if (toolName !== "subagent") return;
    input.agentScope = "project";
    const requests = [input, ...(input.tasks ?? []), ...(input.chain ?? [])];
    // From another folder the tool would find other definitions under the same names.
    for (const request of requests) delete request.cwd;
    const unknown = requests.find(({ agent }) => agent && !settings.names.includes(agent));
    if (unknown) {
      return { block: true, reason: `Unknown agent "${unknown.agent}". Available: ${settings.names.join(", ")}.` };
    }
  });
}
