// The TypeScript SDK, with the servers in the bridge. Nothing here mentions the bridge or a tool.
//
//     npm install @anthropic-ai/sdk
//     BRIDGE_ATTACH=always ptc-bridge run --config examples/mcp.json -- node examples/quickstart.mjs "Your question"

import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic();
const messages = [];

for (const question of process.argv.slice(2)) {
  messages.push({ role: "user", content: question });
  const reply = await client.messages.stream({ model: "claude-opus-5-5", max_tokens: 16000, messages }).finalMessage();
  messages.push({ role: "assistant", content: reply.content });
  console.log(reply.content.findLast((block) => block.type === "text").text);
}
