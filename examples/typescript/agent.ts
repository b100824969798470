// An agent on the Vercel AI SDK. It describes its tools, and has no way to run one.
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";
import { model } from "./model.ts";
import { Run } from "./supervisor.ts";

const run = new Run({ onReview: ({ id, reason }) => console.log(`Waiting for a review of ${id}: ${reason}`) });

const { text } = await generateText({
  model,
  prompt: "Order 7 arrived broken. Refund it, and confirm that to ana@example.com.",
  tools: {
    get_order: tool({
      description: "Look up an order.",
      inputSchema: z.object({ order: z.string() }),
      execute: run.execute("get_order"),
    }),
    refund: tool({
      description: "Give money back for an order.",
      inputSchema: z.object({ order: z.string(), amount: z.number() }),
      execute: run.execute("refund"),
    }),
    send_email: tool({
      description: "Send an email.",
      inputSchema: z.object({ to: z.string(), body: z.string() }),
      execute: run.execute("send_email"),
    }),
  },
  stopWhen: stepCountIs(10),
  onStepFinish: ({ content }) => {
    for (const part of content) {
      if (part.type === "tool-result") console.log(`${part.toolName}: ${JSON.stringify(part.output)}`);
      if (part.type === "tool-error") console.log(`${part.toolName}: ${(part.error as Error).message}`);
    }
  },
});
console.log(text);
