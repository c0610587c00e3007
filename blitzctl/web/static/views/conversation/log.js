// A session's events, folded into what the view shows. Nothing here touches the page or a connection.

import { noteOn } from "./notes.js";

/** @import { Event, TodoItem, ToolFinished } from "../../types.js" */
/**
 * @template {Event["type"]} T
 * @typedef {Extract<Event, { type: T }>} Of
 */
/**
 * @typedef {{ text: string, reasoning: string }} Draft
 * @typedef {{ kind: "message", event: Of<"message_queued">, delivery: "unread" | "read" | "withdrawn" }} MessageItem
 * @typedef {{ kind: "reply", run: string | null, finish: string } & Draft} ReplyItem
 * @typedef {{ kind: "call", tool: string, status: string, input?: string, seq?: number, session?: string }
 *   & Partial<ToolFinished>} CallItem
 * @typedef {{ kind: "task", started: Of<"task_started">, ended?: Of<"task_ended">, step?: string }} TaskItem
 * @typedef {{ kind: "end", event: Of<"run_ended"> }} EndItem
 * @typedef {{ kind: "note", text: string, isWarning?: boolean }} NoteItem
 * @typedef {MessageItem | ReplyItem | CallItem | TaskItem | EndItem | NoteItem} Item
 */

const CHUNK_SIZE = 12;
const NO_DRAFT = { text: "", reasoning: "" };
const ENDS_DRAFT = ["model_replied", "model_retried", "run_recovered", "run_ended"];
const BUMPS_VERSION = [
  "choices_changed",
  "context_compacted",
  "mode_changed",
  "run_configured",
  "run_ended",
  "task_ended",
  "run_undone",
  "session_rewound",
];

export class Log {
  seq = 0;
  session = "";
  workspace = "";
  title = "";
  /** The latest of its own runs. */
  run = "";
  /** The run that was asked for, while the stored log is read. If it did not end well, the log stops after it. */
  asked = "";
  /** The session's latest run, if the log has stopped before that. */
  later = "";
  /** @type {Item[][]} A chunk or an item that changes is replaced, so the rest need not be rendered again. */
  chunks = [];
  /** @type {Draft} */
  draft = NO_DRAFT;
  /** @type {TodoItem[]} */
  todo = [];
  /** @type {Set<string>} Its own and its tasks'. */
  requests = new Set();
  /** @type {Set<string>} */
  tasks = new Set();
  /** @type {number | null} Null once a call had no known price. */
  cost = 0;
  contextTokens = 0;
  /** Goes up at each event after which the run's record or the session's outlook must be loaded again. */
  version = 0;
  /** Events up to this one were copied from the session that this is a fork of. */
  #copiedThrough = 0;
  #size = 0;
  #lastState = "";
  /** @type {Map<string, number>} Where each item is that a later event may change. */
  #indexes = new Map();

  /** @param {Event} event */
  apply(event) {
    if (this.#isPastAsked(event)) {
      this.seq = event.seq ?? this.seq;
      return;
    }
    if (event.type === "delta") {
      this.draft = { text: this.draft.text + event.text, reasoning: this.draft.reasoning + event.reasoning };
      return;
    }
    this.seq = event.seq ?? this.seq;
    if (ENDS_DRAFT.includes(event.type)) this.clearDraft();
    if (BUMPS_VERSION.includes(event.type)) this.version++;
    this.#applyToSession(event);
    this.#applyToMessages(event);
    this.#applyToCalls(event);
    const note = noteOn(event);
    if (note) this.#add({ kind: "note", ...note });
  }

  /** @param {Event} event */
  #isPastAsked(event) {
    if (event.type === "run_ended" && event.run === this.run) this.#lastState = event.state;
    const endsHere = this.later || (this.asked && this.run === this.asked && this.#lastState !== "done");
    // A compaction does not keep a run from being resumed.
    if (event.type === "run_created" && endsHere && (this.later || !event.compact))
      this.later = event.run ?? "";
    return Boolean(this.later);
  }

  clearDraft() {
    this.draft = NO_DRAFT;
  }

  /** @param {Event} event */
  #applyToSession(event) {
    const isOwn = this.seq > this.#copiedThrough;
    switch (event.type) {
      case "session_created":
        this.session = event.session;
        this.workspace = event.workspace;
        this.title = event.name ?? "";
        this.#copiedThrough = event.fork?.through_seq ?? 0;
        break;
      case "session_renamed":
        this.title = event.name;
        break;
      case "run_created":
        this.title ||= event.prompt.slice(0, 400);
        if (isOwn) this.run = event.run ?? "";
        if (this.todo.every((step) => step.status === "done")) this.todo = [];
        break;
      case "todo_updated":
        this.todo = event.items;
        break;
      case "context_compacted":
      case "session_rewound":
        this.contextTokens = 0;
        break;
      case "usage_recorded":
        if (isOwn && this.cost !== null) {
          this.cost = event.cost_usd === null ? null : this.cost + event.cost_usd;
        }
        if (event.purpose === "reply" && !event.task) {
          this.contextTokens = event.input_tokens + event.output_tokens;
        }
    }
  }

  /** @param {Event} event */
  #applyToMessages(event) {
    switch (event.type) {
      case "message_queued":
        return this.#add({ kind: "message", event, delivery: "unread" }, `message ${event.seq}`);
      case "messages_delivered":
      case "messages_withdrawn":
        for (const seq of event.messages) {
          this.#update(`message ${seq}`, {
            delivery: event.type === "messages_delivered" ? "read" : "withdrawn",
          });
        }
        return;
      case "model_replied": {
        const { text, reasoning, run, finish } = event;
        if (text.trim() || reasoning.trim()) this.#add({ kind: "reply", text, reasoning, run, finish });
        for (const { id, tool, arguments: input } of event.calls) {
          this.#add({ kind: "call", tool, input, status: "waiting" }, `call ${id}`);
        }
        return;
      }
      case "run_recovered":
        return this.#endCommand({ status: "interrupted" });
      case "run_ended":
        this.#endCommand({ status: "interrupted" });
        return this.#add({ kind: "end", event });
    }
  }

  /** @param {Event} event */
  #applyToCalls(event) {
    switch (event.type) {
      case "request_opened":
        if (!event.request) return;
        this.requests.add(event.request.id);
        if (event.request.run !== event.run) return;
        return this.#update(`call ${event.request.call}`, { summary: event.request.summary });
      case "tool_started":
        return this.#update(`call ${event.call}`, { summary: event.summary, status: "running" });
      case "tool_finished":
        if (this.#indexes.has(`call ${event.call}`)) return this.#update(`call ${event.call}`, event);
        return this.#add({ kind: "call", ...event });
      case "command_started":
        return this.#add(
          { kind: "call", tool: event.purpose, summary: event.command, status: "running" },
          "command",
        );
      case "command_finished":
        return this.#endCommand({
          status: event.passed ? "ok" : "error",
          brief: event.brief,
          output: event.output,
        });
      case "task_started":
        if (this.tasks.has(event.task)) return this.#update(event.task, { ended: undefined });
        this.tasks.add(event.task);
        return this.#add({ kind: "task", started: event }, event.task);
      case "task_progress":
        return this.#update(event.task, {
          step: event.text ?? `${event.finished?.tool} ${event.finished?.summary}`,
        });
      case "task_ended":
        return this.#update(event.task, { ended: event, step: undefined });
    }
  }

  /** @param {Partial<CallItem>} outcome */
  #endCommand(outcome) {
    this.#update("command", outcome);
    this.#indexes.delete("command");
  }

  /**
   * @param {Item} item
   * @param {string} [name]
   */
  #add(item, name) {
    if (name) this.#indexes.set(name, this.#size);
    const chunk = Math.floor(this.#size++ / CHUNK_SIZE);
    this.chunks[chunk] = [...(this.chunks[chunk] ?? []), item];
  }

  /**
   * @param {string} name
   * @param {Partial<Item>} fields
   */
  #update(name, fields) {
    const place = this.#indexes.get(name);
    if (place === undefined) return;
    const chunk = Math.floor(place / CHUNK_SIZE);
    const index = place % CHUNK_SIZE;
    const changed = /** @type {Item} */ ({ ...this.chunks[chunk][index], ...fields });
    this.chunks[chunk] = this.chunks[chunk].with(index, changed);
  }
}
