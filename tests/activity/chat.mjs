// A conversation through the TypeScript SDK or the Vercel AI SDK. It prints each reply as a line of JSON.

import { anthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import { streamText } from "ai";

const [client, ...questions] = process.argv.slice(2);
const model = "claude-opus-5-5";
const messages = [];

const replies = {
  async typescript() {
    const reply = await new Anthropic().beta.messages.stream({ model, max_tokens: 4000, messages }).finalMessage();
    return [{ role: "assistant", content: reply.content }];
  },
  async vercel() {
    const onError = ({ error }) => {
      console.error(error);
      process.exit(1);
    };
    return (await streamText({ model: anthropic(model), messages, onError }).response).messages;
  },
};

for (const content of questions) {
  messages.push({ role: "user", content });
  const added = await replies[client]();
  messages.push(...added);
  console.log(JSON.stringify(added));
}
