// Does for the sessions that the agent starts what `-nc` does for the agent.
export default function (pi) {
  pi.on("before_agent_start", ({ systemPromptOptions }) => {
    systemPromptOptions.contextFiles.length = 0;
  });
}
