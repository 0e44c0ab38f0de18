// Sends a prompt and prints the answer. It declares the tool `refund`, but neither runs nor approves it.

import { Client, toolDefinition } from "@copilotd/client";
import { z } from "zod";

const [address, prompt] = process.argv.slice(2);
if (!address || !prompt) {
  console.error("usage: prompter ADDRESS PROMPT");
  process.exit(1);
}

const refund = toolDefinition({
  name: "refund",
  description: "Pays money back for an order.",
  parameters: z.object({ order: z.int64(), cents: z.int().min(1) }),
});

await using client = new Client(address, { token: process.env.PROMPTER_TOKEN });
const session = await client.createSession({ config: { tools: [refund] } });
console.log(await session.ask(prompt));
