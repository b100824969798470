// Tools of the AI SDK that are proposed through the sidecar. Copy this file into your own project.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { ModelMessage } from "ai";

const SIDECAR = process.env.SIDECAR_URL ?? "http://127.0.0.1:7400";
const MAX_TASK_BYTES = 32 * 1024;
const MAX_SILENCES = 5;

/** The fields that this file reads. `GET /openapi.json` has them all. */
export interface Reply {
  id: string;
  state: string;
  ok: boolean;
  final: boolean;
  reason: string;
  edited: boolean;
  actions: unknown[];
  suggestion: { actions: unknown[] } | null;
  results: { result: unknown; error: unknown }[];
}

type CallOptions = { messages: ModelMessage[]; abortSignal?: AbortSignal };

/** One run: the calls that a policy's per-run limits and memories count together. */
export class Run {
  readonly name: string;
  readonly onReview: (reply: Reply) => void;

  constructor({ name = randomUUID(), onReview = () => {} }: Partial<Pick<Run, "name" | "onReview">> = {}) {
    this.name = name;
    this.onReview = onReview;
  }

  /** A tool's `execute`. It gives the tool's result, or throws what the model should be told. */
  execute(action: string) {
    return async (args: object, { messages, abortSignal }: CallOptions): Promise<unknown> => {
      // Not the model's id for the call, which some models use again.
      const id = randomUUID();
      const proposal = { id, run: this.name, task: taskOf(messages), actions: [{ name: action, args }] };
      let reply = await ask("propose", proposal, abortSignal);
      if (reply.state === "escalated") this.onReview(reply);
      if (!reply.final) reply = await ask("wait", { id }, abortSignal);
      if (!reply.ok) throw new Error(explain(reply));
      const result = reply.results[0]?.result;
      return reply.edited ? { note: "A reviewer changed this call.", ran: reply.actions[0], result } : result;
    };
  }
}

/** The person's own words: as many of the latest messages as fit, each one whole, and no attachment. */
export function taskOf(messages: ModelMessage[]): string {
  const kept: string[] = [];
  for (const { role, content } of messages.toReversed()) {
    if (role !== "user") continue;
    const texts = typeof content === "string" ? [content] : content.flatMap((p) => (p.type === "text" ? p.text : []));
    // Through UTF-8 and back, since the sidecar refuses half of a surrogate pair, as it does NUL.
    const text = Buffer.from(texts.join("\n")).toString().replaceAll("\0", "\ufffd");
    if (Buffer.byteLength([text, ...kept].join("\n\n")) > MAX_TASK_BYTES) break;
    kept.unshift(text);
  }
  return kept.join("\n\n");
}

/** Sends the same request until it is answered. Under the same id, nothing runs twice. */
async function ask(operation: string, request: { id: string }, signal?: AbortSignal): Promise<Reply> {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  for (let silences = 0, first = operation === "propose"; silences < MAX_SILENCES; first = false) {
    const answer = await fetch(`${SIDECAR}/v1/${operation}`, { ...options, signal })
      .then(async (response) => ({ status: response.status, body: await response.json() }))
      .catch(() => undefined);
    if (answer?.status === 200) return answer.body;
    if (answer?.body.forgotten) break;
    if (first && answer && answer.status < 500) throw new Error(`NOT RUN. ${answer.body.error.message}`);
    // A long review is a series of 503s, each with the state that was last heard.
    silences = answer?.body.state ? 0 : silences + 1;
    await sleep(1000, undefined, { signal });
  }
  throw new Error(undetermined(request.id, "The supervisor has not said how it ended."));
}

function explain({ id, state, reason, suggestion, results }: Reply): string {
  const cause = results[0]?.error ?? reason;
  switch (state) {
    case "blocked":
      return `REFUSED by the supervisor. ${reason} Do not try again, and do not do it another way.`;
    case "revise":
      return `NOT RUN. ${reason}${suggestion ? ` This would be approved: ${JSON.stringify(suggestion.actions)}` : ""}`;
    case "failed":
    case "expired":
      return `FAILED, with no effect. ${cause}`;
    default:
      return undetermined(id, `${cause}`);
  }
}

function undetermined(id: string, cause: string): string {
  return `UNDETERMINED. This call may have had an effect. ${cause} Do not try again: a person must check ${id}.`;
}
