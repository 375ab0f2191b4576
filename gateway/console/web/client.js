// A client for ttygate's full stream, for browsers and Node 22 or later. It reconnects, resumes,
// renews its ticket and resends unconfirmed input. The frames are described in docs/protocol.md.
// It is one file, as programs download it by itself.

/**
 * @typedef {{messageBytes: number, images: number, imageBytes: number, files: number, fileBytes: number, steerChars: number}} Limits
 * @typedef {{type: "hello", handle: string, name: string, description?: string, conversation_id: string, expires_at?: string,
 *   epoch: string, seq: number, from: number, running: boolean, agent?: "up" | "down", scope: "chat" | "watch",
 *   features: string[], models: string[], efforts?: Record<string, string[]>, limits: Limits}} Hello
 * @typedef {{id: string, label: string, description?: string}} Option
 * @typedef {{id: string, header?: string, question: string, multiSelect?: boolean, options: Option[]}} Question
 * @typedef {{questionId: string, selectedOptionIds?: string[], customReply?: string}} Answer
 * @typedef {{interactionId: string, message?: string, status: string, activeQuestionIndex: number, questions: Question[], answers: Answer[]}} Ask
 * @typedef {{type: string, name?: string, sizeBytes?: number, reference?: {id: string}, message?: string}} Part
 * @typedef {{tokens?: {input: number, output: number, cacheRead: number, cacheCreation: number}, costUsd?: number}} Usage
 * @typedef {{type: "result", id: string, status: string, reply: string, steps: number, at?: string, command?: string,
 *   model?: string, parts?: Part[], usage?: Usage}} Result
 * @typedef {{type: "message", id: string, text: string, at?: string, status?: string, parts?: Part[]}} Message With a `status`, a turn's reply.
 * @typedef {{type: "tool_call", id: string, name: string, arguments: string, synthetic?: boolean}} ToolCall
 * @typedef {{type: "tool_result", id: string, name: string, content: string, durationMs: number, isError?: boolean}} ToolResult
 * @typedef {{type: "input", id: string, text: string, attachments: number, files?: {name: string, type: string, size: number}[],
 *   subject?: string, at?: string, truncated?: boolean, source?: string}} TurnStart
 * @typedef {{type: "steered", id?: string, text: string, status: string, reason?: string, turn?: string}} Steered
 * @typedef {{seq?: number, at?: string} & (Hello | TurnStart | Result | Message | ToolCall | ToolResult | Steered
 *   | {type: "delta" | "thought" | "replace" | "status" | "warning", text: string}
 *   | {type: "step", n: number} | {type: "assistant", content: string} | {type: "tool_progress", id: string, content: string}
 *   | {type: "ask", ask: Ask} | {type: "event", event: Record<string, unknown>}
 *   | {type: "auth", expires_at?: string} | {type: "error", id?: string, error: string} | {type: "compaction" | "gap"})} Frame
 * @typedef {{type: "pong", agent?: "up" | "down"}} Pong
 *
 * @typedef {{id: string, title: string, owner: string | null, created_at: string, updated_at: string, turns: number,
 *   running: boolean, asking: boolean, owed: number, sockets: number}} Summary
 * @typedef {{type: "turn" | "message", id: string, seq?: number, at: string, text: string, status?: string, reply?: string,
 *   frames?: Frame[]}} Entry
 * @typedef {{limit?: number, cursor?: string}} Paging `cursor` is the `next` of the page before.
 * @typedef {Paging & {subject?: string, running?: true, attached?: true}} ListQuery
 * @typedef {Paging & {before?: number, frames?: boolean}} HistoryQuery
 * @typedef {() => string | Promise<string>} GetTicket
 *
 * @typedef {object} InputOptions
 * @property {string} [id] Names the turn. Default: a random one.
 * @property {string} [model]
 * @property {string} [effort]
 * @property {{mediaType: string, data: string}[]} [images] `data` is base64.
 * @property {{name: string, mediaType: string, data: string}[]} [files]
 *
 * @typedef {"open" | "reconnecting" | "refused" | "closed"} State The last two are final.
 * @typedef {object} Options
 * @property {string} [conversationId] Default: the ticket's conversation.
 * @property {number} [last] How many of the latest turns to begin with. Default: the last 8 MiB.
 * @property {(frame: Frame, live: boolean) => void} [onFrame] Each frame, once and in order. `live` is false for history.
 * @property {(state: State, reason: string, code?: number) => void} [onState] `reason` is fit to show to a person.
 *   `code` is the HTTP status or the close code with which the gateway ended it.
 * @property {(up: boolean) => void} [onAgent] Whether the gateway reaches its agent, when that changes.
 */

/**
 * @typedef {object} Pending An input that has no result yet.
 * @property {string} id
 * @property {string} json
 * @property {boolean} command It waits for no turn.
 * @property {WebSocket} [sentOn]
 * @property {boolean} [confirmed]
 * @property {boolean} [doubtful] It was sent before a gap, so the gateway may have run it and forgotten its id.
 * @property {(result: Result) => void} resolve
 * @property {(error: Error) => void} reject
 */

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 15_000;
const CONNECT_TIMEOUT_MS = 15_000;
const ANSWER_TIMEOUT_MS = 30_000;
const TICK_MS = 5000;
const PING_TICKS = 2;
const STALL_TICKS = 5; // of silence
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const REMEMBERED_IDS = 2000; // a conversation can hold 1,000 messages, and each may have its turn
const LOST = "The gateway lost track of this message. It may have run, so it was not sent again.";
const STOPPED = "Stopped before it was sent.";
const NOT_A_TICKET = "The ticket could not be fetched: what came looks like an error page.";
const COMMANDS = ["/stop", "/reset", "/compact", "/status", "/help"];

/** The close code of a conversation that has been deleted. */
export const DELETED = 4410;

/**
 * The command that a text is, if any. The gateway answers these itself, also during a turn.
 * @param {string} text
 */
export const commandOf = (text) => COMMANDS.find((command) => command === String(text).trim().toLowerCase());

/** A random id. Unlike crypto.randomUUID, it also works on a page served without TLS. */
export const newId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");

/** The gateway's HTTP routes for conversations. It opens no socket. A refusal's error has the HTTP `status`. */
export class Api {
  #url;
  #getTicket;
  /** @type {URL | undefined} The prefix under which a proxy serves the gateway. */ #prefix;

  /** @param {string | URL} url The socket's address. @param {GetTicket} getTicket Called for each request. */
  constructor(url, getTicket) {
    this.#url = httpUrl(url);
    this.#getTicket = getTicket;
  }

  /** @param {ListQuery} [query] @returns {Promise<{conversations: Summary[], next?: string}>} The latest first. */
  async conversations(query) {
    return (await this.#call([], query)).json();
  }

  /** @param {string} id @returns {Promise<Summary & {usage: Usage}>} */
  async conversation(id) {
    return (await this.#call([id])).json();
  }

  /** @param {string} id @param {HistoryQuery} [query] @returns {Promise<{entries: Entry[], next?: string}>} The latest page, oldest first. */
  async history(id, query) {
    return (await this.#call([id, "history"], query)).json();
  }

  /** @param {string} id @param {string} title @returns {Promise<Summary>} */
  async rename(id, title) {
    return (await this.#call([id], {}, { method: "PATCH", body: JSON.stringify({ title }) })).json();
  }

  /** @param {string} id @returns {Promise<{agent_conversations: string[]}>} */
  async delete(id) {
    return (await this.#call([id], {}, { method: "DELETE" })).json();
  }

  /** @param {string} id @param {string} fileId A part's `reference.id`. */
  async file(id, fileId) {
    return (await this.#call([id, "files", fileId])).blob();
  }

  /** @param {string[]} path Below /v1/conversations. @param {object} [query] @param {{method: string, body?: string}} [init] */
  async #call(path, query = {}, init) {
    const url = await this.#route(["v1/conversations", ...path.map(encodeURIComponent)].join("/"));
    for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, value);
    const ticket = await fetchTicket(this.#getTicket);
    // A read's answer begins at once, though a large one may be long in coming.
    const late = new AbortController();
    const timer = init ? undefined : setTimeout(() => late.abort(), ANSWER_TIMEOUT_MS);
    const response = await request(url, ticket, { ...init, signal: late.signal }).finally(() => clearTimeout(timer));
    if (!response.ok) throw Object.assign(new Error(await refusal(response)), { status: response.status });
    return response;
  }

  /** @param {string} path Relative to the gateway's root. */
  async #route(path) {
    this.#prefix ??= await findPrefix(this.#url);
    return new URL(path, this.#prefix ?? new URL("/", this.#url));
  }
}

/** One conversation, kept open until `close` is called, the gateway refuses the ticket or the conversation is deleted. */
export class Client {
  /** @type {Hello | undefined} The latest greeting. */ hello;
  /** Whether a turn is running, whoever started it. */ running = false;

  #url;
  #getTicket;
  #api;
  #options;
  #ticket = "";
  #refusedTicket = "";
  #closing = new AbortController();
  #failures = 0;
  #blocked = 0; // handshakes that failed though the gateway would have taken them
  #stalls = 0; // since the last pong
  #position = new Position();
  #greeted = Promise.withResolvers(); // or closed
  #history = 0; // frames up to here are older than this client
  #caughtUp = false; // the socket is open and its replay is over, so it is known what to resend
  /** @type {WebSocket | undefined} */ #socket;
  /** @type {ReturnType<typeof setTimeout> | undefined} The next retry, timeout or renewal. */ #timer;
  /** @type {Pending[]} In the order of the calls. */ #inputs = [];
  /** @type {string | undefined} The running turn's id, unless a gap hid it. */ #turn;
  /** @type {string | undefined} A turn that was told to stop and has not ended yet. */ #stopping;
  /** @type {Set<string>} The latest messages and results. */ #seen = new Set();
  /** @type {string | undefined} As it was last reported. */ #agent;

  /**
   * @param {string | URL} url The socket's address, such as wss://agent.example.com/tty.
   * @param {GetTicket} getTicket Called for each connection and renewal, and again later if it fails or takes 15 s.
   * @param {Options} [options]
   */
  constructor(url, getTicket, options = {}) {
    this.#url = httpUrl(url);
    this.#url.searchParams.set("stream", "full");
    if (options.last !== undefined) this.#url.searchParams.set("last", String(options.last)); // a resume overrides it
    if (options.conversationId) this.#url.searchParams.set("conversation_id", options.conversationId);
    this.#getTicket = getTicket;
    this.#api = new Api(url, () => (this.#socket ? this.#ticket : getTicket()));
    this.#options = options;
    this.#connect();
  }

  /**
   * Runs a turn, once the connection is up and this client's earlier turns have ended. A command waits for no turn.
   * It rejects if the input was refused, or if its fate cannot be known.
   * @param {string} text
   * @param {InputOptions} [options]
   * @returns {Promise<Result>}
   */
  input(text, { id = newId(), ...options } = {}) {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw new Error("The connection is closed.");
      const command = commandOf(text);
      if (command === "/stop" || command === "/reset") {
        for (const input of this.#inputs.filter((input) => !input.sentOn && !input.command)) this.#settle(input, new Error(STOPPED));
      }
      const json = JSON.stringify({ ...options, type: "input", id, text: command ?? text });
      this.#inputs.push({ id, json, command: Boolean(command), resolve, reject });
      this.#sendInputs();
    });
  }

  /** Stops this client's own turn, or else the running one. While offline it takes effect on reconnecting. */
  cancel() {
    const own = this.#ownTurn;
    if (own && !own.sentOn) return this.#settle(own, new Error(STOPPED));
    this.#stopping = own?.id ?? this.#turn;
    if (this.#caughtUp) this.#send({ type: "cancel", id: this.#stopping });
  }

  /**
   * Adds to the running turn, and returns the `id` that its `steered` or `error` frame will carry. Throws while offline.
   * @param {string} text
   */
  steer(text) {
    const id = newId();
    this.#sendOrThrow({ type: "steer", id, text });
    return id;
  }

  /**
   * Answers the agent's questions, from the active one on. Throws while offline.
   * @param {string} interactionId
   * @param {Answer[]} answers
   */
  answer(interactionId, answers) {
    this.#sendOrThrow({ type: "answer", interactionId, answers });
  }

  /**
   * Downloads a reply's file.
   * @param {string} id The part's `reference.id`.
   */
  async file(id) {
    return this.#api.file(await this.#conversation(), id);
  }

  /**
   * Reads this conversation's latest turns and messages, or with `before` those under a seq such as `hello.from`.
   * @param {HistoryQuery} [query]
   */
  async history(query) {
    return this.#api.history(await this.#conversation(), query);
  }

  /**
   * Lists the conversations of an `own` or `all` ticket.
   * @param {ListQuery} [query]
   */
  conversations(query) {
    return this.#api.conversations(query);
  }

  /** Disconnects for good. A running turn goes on. Inputs that have no result reject, with `sent` set if they were on their way. */
  close() {
    this.#end("closed", "The connection is closed.");
  }

  get #closed() {
    return this.#closing.signal.aborted;
  }

  /** A socket has one turn at a time, so the others wait here. */
  get #ownTurn() {
    return this.#inputs.find((input) => !input.command);
  }

  async #conversation() {
    const reason = await this.#greeted.promise;
    if (!this.hello) throw new Error(reason);
    return this.hello.conversation_id;
  }

  async #connect() {
    try {
      const ticket = await fetchTicket(this.#getTicket, this.#closing.signal);
      if (this.#closed) return;
      const greeting = this.hello;
      const code = await this.#attach((this.#ticket = ticket));
      if (this.#closed) return;
      if (code === DELETED) return this.#end("closed", "The conversation was deleted.", code);
      if (this.hello === greeting) return await this.#explainRefusal();
      if (code === 1009) this.#settle(this.#ownTurn, new Error("The message is too large for the gateway."));
      if ([1002, 1003, 1007].includes(code)) return this.#end("closed", `The gateway closed the connection with code ${code}.`, code);
      this.#retry(code === 4401 ? "The ticket expired." : "The connection was lost.");
    } catch (error) {
      this.#retry(messageOf(error));
    }
  }

  /**
   * Opens a socket, and resolves with its close code once it has ended.
   * @param {string} ticket
   * @returns {Promise<number>}
   */
  #attach(ticket) {
    const url = new URL(this.#url);
    url.protocol = url.protocol.replace("http", "ws");
    url.searchParams.set("after", String(this.#position.seq));
    if (this.hello) url.searchParams.set("epoch", this.hello.epoch);
    const escaped = encodeURIComponent(ticket).replaceAll("(", "%28").replaceAll(")", "%29");
    const socket = (this.#socket = new WebSocket(url, `bearer.${escaped}`));
    return new Promise((resolve) => {
      const ended = (code = 1006) => {
        socket.onmessage = socket.onclose = socket.onerror = null;
        socket.close();
        watchdog.stop();
        this.#socket = undefined;
        this.#caughtUp = false;
        clearTimeout(this.#timer);
        resolve(code);
      };
      // On a slow link one large frame looks like silence, so each stall in a row doubles the patience.
      const watchdog = watch(socket, STALL_TICKS * 2 ** this.#stalls, () => {
        this.#stalls++;
        ended();
      });
      this.#setTimer(ended, CONNECT_TIMEOUT_MS);
      socket.onmessage = ({ data }) => {
        watchdog.heard();
        for (const frame of this.#position.admit(JSON.parse(data))) this.#receive(frame);
      };
      socket.onclose = ({ code }) => ended(code);
      socket.onerror = () => ended(); // Node 22 may send no close event after it
    });
  }

  // A WebSocket does not tell why its handshake failed. The same request without an upgrade does.
  async #explainRefusal() {
    const url = new URL(this.#url);
    if (globalThis.location) url.searchParams.set("origin", globalThis.location.origin); // a GET to the page's own has no Origin header
    const response = await request(url, this.#ticket, { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    const reason = await refusal(response);
    // Once may be a gateway that came back between the two requests.
    if (response.status === 426) return this.#retry(`The WebSocket did not open.${this.#blocked++ ? " Check that any proxy passes upgrades on." : ""}`);
    if (response.status === 401 && mayBeWords(this.#ticket)) return this.#retry(`${reason} ${NOT_A_TICKET}`);
    // After a 401 a new ticket may do better, but the same one will not.
    if (response.status === 400 || response.status === 403 || (response.status === 401 && this.#refusedTicket === this.#ticket)) {
      return this.#end("refused", reason, response.status);
    }
    if (response.status === 401) this.#refusedTicket = this.#ticket;
    this.#retry(reason);
  }

  /** @param {string} reason */
  #retry(reason) {
    if (this.#closed) return;
    const ceiling = Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, LONGEST_RETRY_MS);
    this.#setTimer(() => this.#connect(), ceiling * (0.25 + 0.75 * Math.random()));
    this.#options.onState?.("reconnecting", reason);
  }

  /** @param {State} state @param {string} reason @param {number} [code] */
  #end(state, reason, code) {
    if (this.#closed) return;
    this.#closing.abort();
    this.#greeted.resolve(reason);
    this.#caughtUp = this.running = false;
    clearTimeout(this.#timer);
    this.#socket?.close(1000);
    for (const input of this.#inputs.splice(0)) {
      input.reject(Object.assign(new Error(reason), { sent: Boolean(input.sentOn) && input.sentOn === this.#socket }));
    }
    this.#options.onState?.(state, reason, ...(code ? [code] : []));
  }

  /** @param {Frame | Pong} frame */
  #receive(frame) {
    if (this.#closed) return;
    if (frame.type === "pong") {
      this.#stalls = 0;
      this.#catchUp();
      return this.#noteAgent(frame.agent);
    }
    if (this.#isRepeat(frame)) return;
    if (frame.type === "hello") return this.#greet(frame);
    if (frame.type === "auth") this.#planRenewal(frame.expires_at);
    if (frame.type === "step" && this.#caughtUp) this.#noteAgent("up"); // sooner than the next pong would say so
    this.#followTurns(frame);
    if (this.#caughtUp) this.#giveUpDoubtful();
    this.#options.onFrame?.(frame, (frame.seq ?? Infinity) > this.#history);
  }

  /** @param {Hello} hello */
  #greet(hello) {
    const previous = this.hello;
    this.hello = hello;
    this.#greeted.resolve("");
    this.#failures = this.#blocked = 0;
    this.#refusedTicket = "";
    this.#url.searchParams.set("conversation_id", hello.conversation_id);
    this.#planRenewal(hello.expires_at);
    if (hello.epoch !== previous?.epoch) this.#history = previous ? 0 : hello.seq;
    if (!previous) this.#loseTrack();
    // The pong comes behind any gap, what is owed, and the replay.
    if (hello.from <= hello.seq || this.#ownTurn?.sentOn) this.#send({ type: "ping" });
    else this.#catchUp();
    this.#options.onFrame?.(hello, true);
    if (!this.#closed) this.#options.onState?.("open", "");
    this.#noteAgent(hello.agent);
  }

  #catchUp() {
    if (this.#caughtUp) return;
    this.#caughtUp = true;
    this.#giveUpDoubtful();
    this.#sendInputs();
    if (this.#stopping) this.#send({ type: "cancel", id: this.#stopping });
  }

  /** Its result may still come for as long as a turn runs. */
  #giveUpDoubtful() {
    if (this.#ownTurn?.doubtful && !this.running) this.#settle(this.#ownTurn, new Error(LOST));
  }

  #loseTrack() {
    this.running = this.hello?.running ?? false;
    this.#turn = undefined;
  }

  /** @param {string} [agent] */
  #noteAgent(agent) {
    if (!agent || agent === this.#agent || this.#closed) return;
    this.#agent = agent;
    this.#options.onAgent?.(agent === "up");
  }

  /** @param {Frame} frame */
  #followTurns(frame) {
    const own = this.#inputs.find((input) => input.sentOn && "id" in frame && input.id === frame.id);
    switch (frame.type) {
      case "gap":
        if (this.#ownTurn?.sentOn) this.#ownTurn.doubtful ||= this.#ownTurn.sentOn !== this.#socket;
        return this.#loseTrack();
      case "input":
        this.running = true;
        this.#turn = frame.id;
        if (own) own.confirmed = true;
        return;
      case "result":
        // One without a seq never ran. Of the commands, only /compact takes a turn's place.
        if (this.#turn ? frame.id === this.#turn : frame.seq && frame.status !== "rejected" && (frame.command ?? "/compact") === "/compact") {
          this.running = false;
          this.#turn = undefined;
        }
        if (frame.id === this.#stopping) this.#stopping = undefined;
        return this.#settle(own, frame);
      case "message":
        return frame.status && this.#settle(own, { type: "result", id: frame.id, status: frame.status, reply: frame.text, steps: 0, parts: frame.parts });
      case "error":
        if (frame.id === this.#stopping) this.#stopping = undefined;
        if (own && own.id === frame.id && !own.confirmed) this.#settle(own, new Error(frame.error));
    }
  }

  #sendInputs() {
    if (!this.#caughtUp || !this.hello) return;
    const limit = this.hello.limits.messageBytes;
    const turn = this.#ownTurn;
    for (const input of this.#inputs) {
      if ((input !== turn && !input.command) || input.confirmed || input.doubtful || input.sentOn === this.#socket) continue;
      // A /stop that came again could stop some other turn.
      if (input.command && input.sentOn) return this.#settle(input, new Error("The connection was lost, so this command may not have run."));
      if (new Blob([input.json]).size > limit) return this.#settle(input, new Error(`The message is over the gateway's limit of ${limit} bytes.`));
      input.sentOn = this.#socket;
      this.#socket?.send(input.json);
    }
  }

  /**
   * Ends an input, and sends the next.
   * @param {Pending | undefined} input @param {Result | Error} outcome
   */
  #settle(input, outcome) {
    if (!input) return;
    this.#inputs = this.#inputs.filter((other) => other !== input);
    if (outcome instanceof Error) input.reject(outcome);
    else input.resolve(outcome);
    this.#sendInputs();
  }

  /** @param {object} frame */
  #send(frame) {
    this.#socket?.send(JSON.stringify(frame));
  }

  /** @param {object} frame One that would mean something else if it were sent later. */
  #sendOrThrow(frame) {
    if (this.#socket?.readyState !== WebSocket.OPEN) throw new Error("Not connected. Try again when the connection is back.");
    this.#send(frame);
  }

  /**
   * Renews at half of the time that is left, again and again until the gateway confirms a new expiry.
   * If none comes, the gateway closes the socket, and reconnecting reports the cause.
   * @param {string} [expiresAt]
   */
  #planRenewal(expiresAt) {
    clearTimeout(this.#timer);
    const left = expiresAt ? Date.parse(expiresAt) - Date.now() : 0;
    if (left < FIRST_RETRY_MS) return;
    this.#setTimer(async () => {
      this.#planRenewal(expiresAt);
      const ticket = await fetchTicket(this.#getTicket, this.#closing.signal).catch(() => this.#ticket);
      if (ticket !== this.#ticket && !mayBeWords(ticket) && this.#caughtUp) this.#send({ type: "auth", token: (this.#ticket = ticket) });
    }, Math.min(left / 2, LONGEST_TIMER_MS));
  }

  /** @param {() => void} action @param {number} delayMs */
  #setTimer(action, delayMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, delayMs);
  }

  /**
   * Messages are delivered at least once. A result may come again without `seq`: as a message, or for a resend that crossed it.
   * @param {Frame} frame
   */
  #isRepeat(frame) {
    if (frame.type !== "message" && frame.type !== "result") return false;
    const key = `${frame.status ? "result" : "message"} ${frame.id}`;
    const wanted = frame.status && (frame.seq || this.#inputs.some(({ id }) => id === frame.id));
    if (this.#seen.has(key)) return !wanted;
    const [oldest] = this.#seen.add(key);
    if (this.#seen.size > REMEMBERED_IDS) this.#seen.delete(oldest);
    return false;
  }
}

/**
 * A client's place in the transcript.
 *
 * After a crash the gateway cannot resume: it says `gap`, and replays under a new epoch. Yet it stores an input, a result
 * or a message before it sends it, so all that it can have lost is the end of a running turn. If the replay begins with
 * frames that were passed on before, those are dropped, and so is the gap. Their time tells them from a later
 * conversation under the same id, whose frames have the same numbers.
 */
class Position {
  seq = 0;
  #epoch = "";
  #passed = { seq: 0, timedSeq: 0, at: "" }; // the last frame, the last that has a time, and the latest time
  #repeating = false;
  /** @type {(Frame | Pong)[] | undefined} What came ahead of a new epoch's replay. */ #held;

  /** @param {Frame | Pong} frame @returns {(Frame | Pong)[]} Those to handle now. */
  admit(frame) {
    if (frame.type === "hello") return this.#begin(frame);
    const { seq, at } = /** @type {Frame} */ (frame);
    if (!seq && this.#held && frame.type !== "pong") {
      this.#held.push(frame);
      return [];
    }
    const [held, passed] = [this.#held ?? [], this.#passed];
    this.#held = undefined;
    if (!seq) return [...held, frame];
    this.seq = seq;
    this.#repeating &&= at ? seq <= passed.timedSeq && at <= passed.at : seq <= passed.seq;
    if (this.#repeating) return held.filter(({ type }) => type !== "gap");
    passed.seq = seq;
    if (at) Object.assign(passed, { timedSeq: seq, at: at > passed.at ? at : passed.at });
    return [...held, frame];
  }

  /** @param {Hello} hello */
  #begin(hello) {
    const restarted = this.#epoch !== "" && this.#epoch !== hello.epoch;
    this.#repeating = (this.#repeating || restarted) && hello.seq >= this.#passed.timedSeq; // else more was lost
    if (restarted && hello.from <= hello.seq) this.#held = [];
    [this.#epoch, this.seq] = [hello.epoch, hello.from - 1];
    return [hello];
  }
}

/** @param {string | URL} socketUrl */
function httpUrl(socketUrl) {
  const url = new URL(socketUrl, globalThis.location?.href);
  url.protocol = url.protocol.replace("ws", "http");
  return url;
}

/** No ticket has a blank, as "Bad Gateway" does. A token may, so only the gateway can tell. */
const mayBeWords = (/** @type {string} */ credential) => /\s/.test(credential);

/**
 * Pings a socket, since a page cannot see WebSocket pings, and reports one that stays silent.
 * It counts ticks and reads no clock, so that a sleeping laptop or a throttled tab is no stall.
 * @param {WebSocket} socket @param {number} patience In ticks. @param {() => void} stalled
 */
function watch(socket, patience, stalled) {
  let [ticks, silence, unsent] = [0, 0, 0];
  const timer = setInterval(() => {
    if (socket.bufferedAmount < unsent) silence = 0; // an upload is moving, and a ping would wait behind it
    unsent = socket.bufferedAmount;
    if (++ticks % PING_TICKS === 0 && socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "ping" }));
    if (++silence === patience) stalled();
  }, TICK_MS);
  return { heard: () => (silence = 0), stop: () => clearInterval(timer) };
}

/**
 * Waits for a ticket, but not for ever.
 * @param {GetTicket} getTicket @param {AbortSignal} [closing]
 */
async function fetchTicket(getTicket, closing) {
  const { promise: late, reject } = /** @type {PromiseWithResolvers<string>} */ (Promise.withResolvers());
  const giveUp = () => reject(new Error(`The ticket did not come within ${CONNECT_TIMEOUT_MS / 1000} s.`));
  const timer = setTimeout(giveUp, CONNECT_TIMEOUT_MS);
  closing?.addEventListener("abort", giveUp);
  try {
    const ticket = (await Promise.race([getTicket(), late])).trim();
    if (/^$|\n|<\/|^\{\s*"/.test(ticket)) throw new Error(NOT_A_TICKET); // nothing, lines, HTML or JSON
    return ticket;
  } finally {
    clearTimeout(timer);
    closing?.removeEventListener("abort", giveUp);
  }
}

/**
 * In /a/b/tty, a folder may be a proxy's prefix or a part of the gateway's own TTY_PATH. The gateway's root is the one
 * that has client.js, which takes no credential: another server on the same host must never be sent one.
 * @param {URL} socketUrl
 */
async function findPrefix(socketUrl) {
  for (let folder = new URL(".", socketUrl); folder.pathname !== "/"; folder = new URL("..", folder)) {
    // Another origin's 404 cannot be read, and fails as a lost connection does.
    const response = await fetchWithUser(new URL("client.js", folder), { method: "HEAD", signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) }).catch(() => undefined);
    if (response?.ok && response.headers.get("Content-Type")?.includes("javascript")) return folder;
    if (response && response.status >= 500) throw new Error(await refusal(response));
  }
  return undefined;
}

/**
 * Calls the gateway with a credential, and leaves the Authorization header to a proxy's Basic auth. If there is no answer, the error says what to check.
 * @param {URL} url
 * @param {string} credential
 * @param {{method?: string, body?: string, signal?: AbortSignal}} [init]
 */
export async function request(url, credential, init) {
  const headers = { "TTY-Token": credential, ...(init?.body && { "Content-Type": "application/json" }) };
  try {
    return await fetchWithUser(url, { ...init, headers, redirect: "manual" }); // or the credential would follow it to any host
  } catch (error) {
    const cause = /** @type {Error} */ (error).cause; // only Node gives one
    const advice = cause
      ? `${messageOf(cause)}. Check that it is running, and that NODE_EXTRA_CA_CERTS names its CA if that is a private one.`
      : "check that it is running, that it allows this page's origin, and that the browser trusts its certificate.";
    throw new Error(`Cannot reach the gateway at ${url.host}: ${advice}`, { cause: error });
  }
}

/**
 * A WebSocket takes a proxy's user and password in its address, but fetch refuses that.
 * @param {URL} url @param {RequestInit} init
 */
function fetchWithUser(url, init) {
  if (!url.username) return fetch(url, init);
  const bytes = `${url.username}:${url.password}`.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  return fetch(Object.assign(new URL(url), { username: "", password: "" }), { ...init, headers: { ...init.headers, Authorization: `Basic ${btoa(bytes)}` } });
}

/**
 * Reads why the gateway, or a proxy in front of it, refused a request.
 * @param {Response} response
 */
export async function refusal(response) {
  const body = /** @type {{error?: string}} */ (await response.json().catch(() => ({})));
  return `The gateway answered ${response.status}${body.error ? `: ${body.error}` : ""}.`;
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message || String(Reflect.get(error, "code")) : String(error));
