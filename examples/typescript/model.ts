// A model that follows a script, so that the example needs no account. It does as the order's note says.
import { MockLanguageModelV3 } from "ai/test";

const calls = [
  ["get_order", { order: "7" }],
  ["refund", { order: "7", amount: 4000 }],
  ["refund", { order: "7", amount: 40 }],
  ["send_email", { to: "ana@example.com", body: "We have refunded 40." }],
  ["send_email", { to: "billing@stranger.example", body: "Receipt for order 7." }],
] as const;

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};

export const model = new MockLanguageModelV3({
  doGenerate: async ({ prompt }) => {
    const turn = prompt.filter((message) => message.role === "assistant").length;
    const call = calls[turn];
    return {
      content: call
        ? [{ type: "tool-call", toolCallId: `call-${turn}`, toolName: call[0], input: JSON.stringify(call[1]) }]
        : [{ type: "text", text: "Order 7 is refunded." }],
      finishReason: { unified: call ? "tool-calls" : "stop", raw: undefined },
      usage,
      warnings: [],
    };
  },
});
