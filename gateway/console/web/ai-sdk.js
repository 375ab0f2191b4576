// A ChatTransport for the AI SDK (the package `ai`, version 7), on client.js. A chat's id is its conversation's.

import { Api, Client, messageOf, newId } from "./client.js";

/** @import { ChatTransport, UIMessage, UIMessageChunk } from "ai" */
/** @import { Answer, Frame, HistoryQuery, InputOptions, Result } from "./client.js" */

/** @typedef {ChatTransport<UIMessage>} Transport */

const AGENTS_TOOL = { dynamic: true, providerExecuted: true }; // the app neither declares it nor runs it

/** @implements {Transport} */
export class GatewayTransport {
  resumeStreamIsReplay = true;

  #url;
  #getTicket;
  /** @type {Set<Turn>} */ #turns = new Set();
  /** @type {Map<string, string>} By chat, a turn whose end the app has not had. It may come before the chat resumes. */ #unfinished = new Map();

  /** @param {string | URL} url The socket's address. @param {(chatId: string) => string | Promise<string>} getTicket */
  constructor(url, getTicket) {
    this.#url = url;
    this.#getTicket = getTicket;
  }

  /**
   * Runs the last user message as a turn: the agent has the earlier ones. `body` may give `model` and `effort`.
   * @param {Parameters<Transport["sendMessages"]>[0]} options
   */
  async sendMessages({ chatId, messages, body, abortSignal }) {
    abortSignal?.throwIfAborted();
    const parts = messages.findLast(({ role }) => role === "user")?.parts ?? [];
    const text = parts.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n\n");
    const files = parts.flatMap((part) => (part.type === "file" ? fileOf(part) : []));
    const { model, effort } = /** @type {InputOptions} */ (body ?? {});
    const id = newId();
    const turn = this.#open(chatId, 0, (frame) => frame.type === "input" && frame.id === id && turn.begin(id));
    turn.client.input(text, { id, model, effort, files }).then((result) => turn.end(result), (error) => turn.fail(error));
    abortSignal?.addEventListener("abort", () => turn.client.cancel());
    return turn.stream;
  }

  /**
   * Streams the running turn from its start, if there is one.
   * @param {Parameters<Transport["reconnectToStream"]>[0]} options
   */
  async reconnectToStream({ chatId, abortSignal }) {
    abortSignal?.throwIfAborted();
    // The SDK also aborts a resume in order to begin another, and that must not stop the agent.
    for (const earlier of this.#turns) if (earlier.chatId === chatId && earlier.aborted) earlier.close();
    const unfinished = this.#unfinished.get(chatId);
    const turn = this.#open(chatId, 1, (frame) => {
      const { running, from = 0, seq = 0 } = turn.client.hello ?? {};
      if (frame.type === "input" && (running || frame.id === unfinished)) turn.begin(frame.id);
      else if (frame.type === "input" || frame.type === "result") turn.close(); // the replay is of some other turn
      else if (frame.type === "hello" && !running && (!unfinished || from > seq)) turn.close();
    });
    abortSignal?.addEventListener("abort", () => {
      if (!turn.id) return turn.close();
      turn.aborted = true;
      queueMicrotask(() => turn.client.cancel());
    });
    return (await turn.began) ? turn.stream : null;
  }

  /**
   * Reads the latest page of a chat, for `messages` or `setMessages`. A running turn's reply is left to the resume.
   * @param {string} chatId @param {HistoryQuery} [query] For the page before, `{cursor: next}`.
   * @returns {Promise<{messages: UIMessage[], next?: string}>}
   */
  async history(chatId, query) {
    const { entries, next } = await this.#api(chatId).history(chatId, { ...query, frames: true }).catch((error) => {
      if (error.status === 404 && !query?.cursor) return { entries: [], next: undefined }; // nothing has been said yet
      throw error;
    });
    /** @type {UIMessage[]} */
    const messages = [];
    for (const { type, id, at, text, status, frames = [] } of entries) {
      messages.push({ id, role: type === "turn" ? "user" : "assistant", metadata: { at }, parts: [{ type: "text", text }] });
      if (status === "running") this.#unfinished.set(chatId, id);
      else if (frames.length > 0) messages.push(messageFrom(id, frames));
    }
    return { messages, next };
  }

  /**
   * Answers the questions of a `data-ask` part, from the active one on. Throws while offline.
   * @param {string} chatId @param {string} interactionId @param {Answer[]} answers
   */
  answer(chatId, interactionId, answers) {
    const turn = [...this.#turns].findLast((turn) => turn.chatId === chatId);
    if (!turn) throw new Error("This chat is streaming no turn, so it has no question to answer.");
    turn.client.answer(interactionId, answers);
  }

  /** @param {string} chatId @param {string} id The `reference.id` in a `data-file` part. */
  file(chatId, id) {
    return this.#api(chatId).file(chatId, id);
  }

  /** Disconnects. Running turns go on. */
  close() {
    for (const turn of this.#turns) turn.close();
  }

  /** @param {string} chatId */
  #api(chatId) {
    return new Api(this.#url, () => this.#getTicket(chatId));
  }

  /** @param {string} chatId @param {number} last @param {(frame: Frame) => void} find Is given the frames until it begins or closes the turn. */
  #open(chatId, last, find) {
    const turn = new Turn(chatId, (ended) => {
      if (!this.#turns.delete(turn)) return;
      if (ended) this.#unfinished.delete(chatId);
      else if (turn.id) this.#unfinished.set(chatId, turn.id);
    });
    this.#turns.add(turn);
    turn.client = new Client(this.#url, () => this.#getTicket(chatId), {
      conversationId: chatId,
      last,
      onFrame(frame) {
        if (!turn.id) find(frame);
        // Only a turn's sender is sure to be told how it ended.
        else if (frame.type === "gap" && last > 0) turn.fail(new Error("Part of this turn is lost. Read the history again."));
        turn.show(frame);
      },
      // Once connected, client.js outlasts an outage. Before that, the app should hear of it.
      onState(state, reason) {
        if (state !== "open" && (state !== "reconnecting" || !turn.client.hello)) turn.fail(new Error(reason));
      },
    });
    return turn;
  }
}

/** One turn as a stream of chunks, with a socket that is open for as long as it lasts. */
class Turn {
  id = "";
  aborted = false;
  client = /** @type {Client} */ ({});
  chatId;
  /** @type {ReadableStream<UIMessageChunk>} */ stream;

  #began = /** @type {PromiseWithResolvers<boolean>} */ (Promise.withResolvers());
  /** @type {ReadableStreamDefaultController<UIMessageChunk> | undefined} Until the stream ends. */ #out;
  #reply = new Reply((chunk) => this.#out?.enqueue(chunk));
  #current = false; // the frames that come are this turn's
  #closed;

  /** @param {string} chatId @param {(ended: boolean) => void} closed */
  constructor(chatId, closed) {
    this.chatId = chatId;
    this.#closed = closed;
    this.stream = new ReadableStream({ start: (out) => void (this.#out = out), cancel: () => void (this.#out = undefined) });
    this.#began.promise.catch(() => {}); // only a resume waits for it
  }

  /** False if it was closed first. */
  get began() {
    return this.#began.promise;
  }

  /** @param {string} id */
  begin(id) {
    this.id = id;
    this.#out?.enqueue({ type: "start", messageId: replyId(id) });
    this.#began.resolve(true);
  }

  /** @param {Frame} frame */
  show(frame) {
    if (frame.type === "input") this.#current = frame.id === this.id;
    else if (frame.type === "message") return frame.id === this.id || this.#out?.enqueue({ type: "data-message", data: frame, transient: true });
    else if (frame.type === "error") this.#out?.enqueue({ type: "data-error", data: frame.error, transient: true });
    else if (frame.type === "result") return frame.id === this.id && this.end(frame);
    else if (this.#current) this.#reply.add(frame);
  }

  /** @param {Result} result */
  end(result) {
    if (!this.id) this.begin(result.id); // a command, or a turn that never ran
    this.#reply.add(result);
    if (result.status === "ok") this.#out?.enqueue({ type: "finish", finishReason: "stop" });
    else this.#out?.enqueue(result.status === "aborted" && result.reply === "Cancelled." ? { type: "abort" } : { type: "error", errorText: result.reply });
    this.close(true);
  }

  /** @param {unknown} error */
  fail(error) {
    this.#began.reject(error);
    this.#out?.enqueue({ type: "error", errorText: messageOf(error) });
    this.close();
  }

  /** @param {boolean} [ended] Whether the turn has. */
  close(ended = false) {
    this.#began.resolve(false);
    this.#out?.close();
    this.#out = undefined;
    this.#closed(ended);
    this.client.close();
  }
}

/** Turns a turn's frames into the chunks of its assistant message. */
class Reply {
  #emit;
  /** @type {UIMessageChunk[]} Those of this model round. */ #step = [];
  /** @type {{kind: "text" | "reasoning", id: string} | undefined} */ #open;
  /** @type {Set<string>} Calls that have no result yet. */ #calls = new Set();
  #parts = 0;
  #said = ""; // in the rounds before this one
  #saying = "";

  /** @param {(chunk: UIMessageChunk) => void} emit */
  constructor(emit) {
    this.#emit = emit;
  }

  /** @param {Frame} frame */
  add(frame) {
    switch (frame.type) {
      case "step":
        this.#closePart();
        [this.#said, this.#saying, this.#step] = [this.#said + this.#saying, "", []];
        return this.#emit({ type: "start-step" });
      case "delta":
        return this.#write("text", frame.text);
      case "thought":
        return this.#write("reasoning", frame.text);
      case "replace":
        return this.#replace(frame.text);
      case "tool_call":
        return this.#call(frame);
      case "tool_progress":
        return this.#calls.has(frame.id) && this.#push({ type: "tool-output-available", toolCallId: frame.id, output: frame.content, preliminary: true });
      case "tool_result":
        if (!this.#calls.has(frame.id)) this.#call(frame);
        this.#calls.delete(frame.id);
        if (frame.isError) return this.#push({ type: "tool-output-error", toolCallId: frame.id, errorText: frame.content });
        return this.#push({ type: "tool-output-available", toolCallId: frame.id, output: frame.content });
      case "ask":
        if (frame.ask.status === "pending") this.#closePart(); // word that it is settled may come in the middle of the next text
        return this.#push({ type: "data-ask", id: frame.ask.interactionId, data: frame.ask });
      case "result":
        return this.#finish(frame);
    }
  }

  /** @param {Result} result */
  #finish({ status, reply, parts = [], usage, model, at }) {
    // As a rule the reply has been streamed, perhaps over several rounds.
    if (status === "ok" && !squeeze(this.#said + this.#saying).endsWith(squeeze(reply))) this.#replace(reply);
    this.#closePart();
    for (const toolCallId of this.#calls) this.#push({ type: "tool-output-error", toolCallId, errorText: "The turn ended first." });
    for (const data of parts) if (data.type === "attachment") this.#push({ type: "data-file", data });
    this.#push({ type: "message-metadata", messageMetadata: { status, usage, model, at, ...(status !== "ok" && { reason: reply }) } });
  }

  /** @param {{id: string, name: string, arguments?: string}} call */
  #call({ id, name, arguments: json = "{}" }) {
    this.#closePart();
    this.#calls.add(id);
    this.#push({ type: "tool-input-available", toolCallId: id, toolName: name, input: parse(json), ...AGENTS_TOOL });
  }

  /** @param {"text" | "reasoning"} kind @param {string} delta */
  #write(kind, delta) {
    if (!delta) return;
    if (this.#open?.kind !== kind) {
      this.#closePart();
      this.#open = { kind, id: String(this.#parts++) };
      this.#push({ type: `${kind}-start`, id: this.#open.id });
    }
    if (kind === "text") this.#saying += delta;
    this.#push({ type: `${kind}-delta`, id: this.#open.id, delta });
  }

  /** @param {string} text In place of this round's. The SDK can only take back a whole round, so the rest of it is sent again. */
  #replace(text) {
    if (!text.startsWith(this.#saying)) {
      this.#closePart();
      this.#emit({ type: "reset-step" });
      for (const chunk of this.#step.splice(0)) if (!chunk.type.startsWith("text-")) this.#push(chunk);
      this.#saying = "";
    }
    this.#write("text", text.slice(this.#saying.length));
  }

  #closePart() {
    if (this.#open) this.#push({ type: `${this.#open.kind}-end`, id: this.#open.id });
    this.#open = undefined;
  }

  /** @param {UIMessageChunk} chunk */
  #push(chunk) {
    this.#step.push(chunk);
    this.#emit({ ...chunk }); // the SDK keeps a data chunk as its part, and changes it
  }
}

/**
 * The message that the SDK would make of a finished turn's chunks.
 * @param {string} id @param {Frame[]} frames
 * @returns {UIMessage}
 */
function messageFrom(id, frames) {
  /** @type {UIMessage} */
  const message = { id: replyId(id), role: "assistant", parts: [] };
  const parts = /** @type {Record<string, unknown>[]} */ (message.parts);
  /** @type {Map<unknown, Record<string, unknown>>} Calls and questions, by their ids. */
  const named = new Map();
  const put = (/** @type {unknown} */ name, /** @type {Record<string, unknown>} */ part) => parts.push(part) && named.set(name, part);
  const reply = new Reply((chunk) => {
    const [last, known] = [parts[parts.length - 1], named.get("toolCallId" in chunk ? chunk.toolCallId : "id" in chunk && chunk.id)];
    switch (chunk.type) {
      case "start-step":
        return parts.push({ type: "step-start" });
      case "reset-step":
        return parts.splice(parts.findLastIndex(({ type }) => type === "step-start") + 1);
      case "text-start":
      case "reasoning-start":
        return parts.push({ type: chunk.type.split("-")[0], text: "", state: "done" });
      case "text-delta":
      case "reasoning-delta":
        return (last.text += chunk.delta);
      case "tool-input-available":
        return put(chunk.toolCallId, { type: "dynamic-tool", toolCallId: chunk.toolCallId, toolName: chunk.toolName, input: chunk.input, providerExecuted: true });
      case "tool-output-available":
        return known && Object.assign(known, { state: "output-available", output: chunk.output });
      case "tool-output-error":
        return known && Object.assign(known, { state: "output-error", output: undefined, errorText: chunk.errorText });
      case "data-ask":
        return known && parts.includes(known) ? Object.assign(known, chunk) : put(chunk.id, chunk);
      case "data-file":
        return parts.push(chunk);
      case "message-metadata":
        return (message.metadata = chunk.messageMetadata);
    }
  });
  for (const frame of frames) reply.add(frame);
  return message;
}

/** @param {string} turn */
const replyId = (turn) => `${turn}:reply`;

/** @param {string} text */
const squeeze = (text) => text.replace(/\s+/g, "");

/** @param {string} json Not always whole: the agent cuts long arguments short. */
function parse(json) {
  try {
    return JSON.parse(json);
  } catch {
    return json;
  }
}

/** @param {{filename?: string, mediaType: string, url: string}} part */
function fileOf({ filename: name = "file", mediaType, url }) {
  const opening = /^data:[^,]*;base64,/.exec(url);
  if (!opening) throw new Error(`${name} must be given as a base64 data: URL.`);
  return { name, mediaType: mediaType || "text/plain", data: url.slice(opening[0].length) };
}
