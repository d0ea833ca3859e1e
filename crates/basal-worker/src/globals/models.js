// What `llm`, `classify` and `runAgent` do after their first call. All that they do is make ordinary
// calls, so a replay takes a conversation up where its journal ends.
//
// Journals depend on the calls made here and on their order: a change can strand a waiting run.

/**
 * @typedef {{ position: number, outcome: Promise<any> }} Issued
 * @typedef {{ args: string, name: string, module?: string, op?: string }} ToolCall
 * @typedef {{ content: string, is_error?: true }} ToolResult
 * @typedef {{ input_tokens: number, output_tokens: number, usd?: number }} Usage
 *
 * @typedef {object} Answer
 * @property {string} text
 * @property {"end" | "length" | "refusal"} stop
 * @property {ToolCall[]} [calls]
 * @property {Usage | null} usage
 * @property {number} [usd]
 * @property {any} [value]
 * @property {string} [problem]
 *
 * @typedef {object} Host Its errors name the line at which the script began the conversation.
 * @property {(op: string, args: object) => Issued} issue
 * @property {(code: string, message: string) => Error} error
 */

(() => {
  "use strict";

  const MAX_STEPS = 20;
  const MAX_RESULT_CHARS = 32_000;
  const STOPS = {
    length: "the model's answer was cut off; raise `max_output`, or ask for less",
    refusal: "the model refused to answer",
  };

  class Conversation {
    #host;
    #last;
    /** @type {Usage} */
    usage = { input_tokens: 0, output_tokens: 0 };

    /**
     * @param {Host} host
     * @param {Issued} first
     */
    constructor(host, first) {
      this.#host = host;
      this.#last = first;
    }

    /** @returns {Promise<Answer>} */
    async hear() {
      /** @type {Answer} */
      const answer = await this.#last.outcome;
      this.usage.input_tokens += answer.usage?.input_tokens ?? 0;
      this.usage.output_tokens += answer.usage?.output_tokens ?? 0;
      if (answer.usd !== undefined) {
        // Money is counted in whole billionths of a dollar.
        this.usage.usd = Math.round(((this.usage.usd ?? 0) + answer.usd) * 1e9) / 1e9;
      }
      return answer;
    }

    /** @param {ToolResult[]} results One for each call of the last answer. */
    next(results) {
      const after = this.#last.position;
      this.#last = this.#host.issue("llm.next", results.length > 0 ? { after, results } : { after });
      return this.hear();
    }

    /**
     * The first answer, or else the one repair, that is whole and will do.
     * @param {(answer: Answer) => boolean} fits
     */
    async fitting(fits) {
      let answer = await this.hear();
      if (answer.stop === "end" && !fits(answer) && answer.problem !== undefined) {
        const refuse = () => failed("There are no tools. Answer with only the JSON.");
        answer = await this.next((answer.calls ?? []).map(refuse));
      }
      if (answer.stop !== "end") throw this.#host.error("invalid_model_output", STOPS[answer.stop]);
      if (fits(answer)) return answer;
      const problem = answer.problem ?? "it is not what was asked for";
      throw this.#host.error("invalid_model_output", `the model's answer will not do: ${problem}`);
    }
  }

  /** @param {string} text */
  function cut(text) {
    const over = text.length - MAX_RESULT_CHARS;
    return over > 0 ? `${text.slice(0, MAX_RESULT_CHARS)}\n[cut: ${over} more characters]` : text;
  }

  /**
   * @param {string} cause
   * @returns {ToolResult}
   */
  function failed(cause) {
    return { content: cut(cause), is_error: true };
  }

  /**
   * @param {string} text
   * @returns {object | undefined}
   */
  function objectIn(text) {
    try {
      const value = text.trim() === "" ? {} : JSON.parse(text);
      return typeof value === "object" && value !== null && !Array.isArray(value) ? value : undefined;
    } catch {
      return undefined;
    }
  }

  /**
   * Rejects only with what the model must not see.
   * @param {Host} host
   * @param {ToolCall} call
   * @returns {Promise<ToolResult>}
   */
  async function runTool(host, { name, args, module, op }) {
    if (module === undefined || op === undefined) return failed(`There is no tool named ${name}.`);
    const parsed = objectIn(args);
    if (parsed === undefined) return failed("Not run: the arguments must be a JSON object.");
    try {
      const value = await host.issue(`${module}/${op}`, parsed).outcome;
      return { content: cut(typeof value === "string" ? value : JSON.stringify(value)) };
    } catch (thrown) {
      const { message, data } = /** @type {Error & { data: { code: string } }} */ (thrown);
      // A model would only try again, and the first try may have taken effect.
      if (data.code === "outcome_unknown" || data.code === "captured") throw thrown;
      return failed(`${data.code}: ${message}`);
    }
  }

  /**
   * @param {Host} host
   * @param {ToolCall[]} calls
   */
  async function runTools(host, calls) {
    const settled = await Promise.allSettled(calls.map((call) => runTool(host, call)));
    return settled.map((it) => {
      if (it.status === "rejected") throw it.reason;
      return it.value;
    });
  }

  // Each is given its first call, and the arguments that it was sent with. The parent checks those.
  return {
    /**
     * @param {Host} host
     * @param {Issued} first
     * @param {{ request?: { schema?: object | null } | null }} args
     */
    async llm(host, first, { request }) {
      const talk = new Conversation(host, first);
      if (!request?.schema) {
        const { text, stop } = await talk.hear();
        return { text, stop, usage: talk.usage };
      }
      const { text, value, stop } = await talk.fitting((answer) => answer.problem === undefined);
      return { text, value, stop, usage: talk.usage };
    },

    /**
     * @param {Host} host
     * @param {Issued} first
     * @param {{ labels: string[] }} args
     */
    async classify(host, first, { labels }) {
      /** @param {Answer} answer */
      const labelOf = ({ value, text }) =>
        labels.find((label) => label === (value?.label ?? text.trim())) ??
        labels.find((label) => label.trim().toLowerCase() === text.trim().toLowerCase());
      const talk = new Conversation(host, first);
      return labelOf(await talk.fitting((answer) => labelOf(answer) !== undefined));
    },

    /**
     * @param {Host} host
     * @param {Issued} first
     * @param {{ request?: { maxSteps?: number | null } | null }} args
     */
    async runAgent(host, first, { request }) {
      await first.outcome;
      const talk = new Conversation(host, first);
      /** @type {ToolResult[]} */
      let results = [];
      for (let steps = 1; ; steps++) {
        const { text, stop, calls = [] } = await talk.next(results);
        if (calls.length === 0) return { text, steps, stop, usage: talk.usage };
        if (steps >= (request?.maxSteps ?? MAX_STEPS)) {
          const message = `the model still calls tools at step ${steps}; raise \`maxSteps\``;
          throw host.error("max_steps", message);
        }
        results =
          stop === "end"
            ? await runTools(host, calls)
            : calls.map(() => failed("Not run: your answer was cut short."));
      }
    },
  };
})();
