// A Vercel AI SDK agent, with MCP servers that it starts itself.
//
//     npm install ai @ai-sdk/anthropic @ai-sdk/mcp
//     ptc-bridge run -- node examples/vercel_ai_agent.mjs YOUR_MCP.json "Your question"

import { readFileSync } from "node:fs";
import { anthropic } from "@ai-sdk/anthropic";
import { createMCPClient } from "@ai-sdk/mcp";
import { Experimental_StdioMCPTransport as StdioTransport } from "@ai-sdk/mcp/mcp-stdio";
import { stepCountIs, streamText } from "ai";

const [config, prompt] = process.argv.slice(2);
const servers = Object.values(JSON.parse(readFileSync(config, "utf8")).mcpServers);
// The SDK's version probe waits only a second, and a server that starts more slowly then refuses the fallback.
const connect = (entry) => createMCPClient({ transport: new StdioTransport(entry), protocolVersionDiscovery: false });
const clients = await Promise.all(servers.map(connect));

try {
  const result = streamText({
    model: anthropic(process.env.ANTHROPIC_MODEL ?? "claude-opus-5-5"),
    tools: Object.assign({}, ...(await Promise.all(clients.map((client) => client.tools())))),
    stopWhen: stepCountIs(100),
    prompt,
  });
  const steps = await result.steps;
  for (const call of steps.flatMap((step) => step.toolCalls)) {
    console.log("call:", call.toolName, JSON.stringify(call.input));
  }
  console.log(steps.at(-1).text);
} finally {
  await Promise.all(clients.map((client) => client.close()));
}
