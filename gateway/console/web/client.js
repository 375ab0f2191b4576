// A client for ttygate's full stream, for browsers and Node 22 or later. It reconnects, resumes,
// renews its ticket and resends unconfirmed input. The frames are described in docs/protocol.md.

/**
 * @typedef {{messageBytes: number, images: number, imageBytes: number, files: number, fileBytes: number, steerChars: number}} Limits
 * @typedef {{type: "hello", handle: string, name: string, description?: string, conversation_id: string, expires_at?: string,
 *   epoch: string, seq: number, running: boolean, scope: "chat" | "watch", features: string[], models: string[],
 *   efforts?: Record<string, string[]>, limits: Limits}} Hello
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
 * @typedef {{type: "input", id: string, text: string, attachments: number, at?: string, truncated?: boolean, source?: string}} TurnStart
 * @typedef {{type: "steered", id?: string, text: string, status: string, reason?: string, turn?: string}} Steered
 * @typedef {{seq?: number} & (Hello | TurnStart | Result | Message | ToolCall | ToolResult | Steered
 *   | {type: "delta" | "thought" | "replace" | "status" | "warning", text: string}
 *   | {type: "step", n: number} | {type: "assistant", content: string} | {type: "tool_progress", id: string, content: string}
 *   | {type: "ask", ask: Ask} | {type: "event", event: Record<string, unknown>}
 *   | {type: "auth", expires_at?: string} | {type: "error", id?: string, error: string} | {type: "compaction" | "gap"})} Frame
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
 * @property {(frame: Frame, live: boolean) => void} [onFrame] Each frame, once and in order. `live` is false for history.
 * @property {(state: State, reason: string) => void} [onState] `reason` is fit to show to a person.
 */

/**
 * @typedef {object} Pending An input that has no result yet.
 * @property {string} id
 * @property {string} json
 * @property {boolean} command It waits for no turn.
 * @property {WebSocket} [sentOn]
 * @property {boolean} [confirmed]
 * @property {boolean} [doubtful] A gap may have hidden its frames.
 * @property {(result: Result) => void} resolve
 * @property {(error: Error) => void} reject
 */

const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 15_000;
const CONNECT_TIMEOUT_MS = 15_000;
const TICK_MS = 5000;
const PING_TICKS = 2; // of silence
const STALL_TICKS = 5;
const PING_ID = "ping"; // also names the error of a gateway that knows no ping
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const REMEMBERED_IDS = 2000; // a conversation can hold 1,000 messages, and each may have its turn
const LOST = "The gateway restarted or lost track of this message. It may have run, so it was not sent again.";
const STOPPED = "Stopped before it was sent.";
const NOT_A_TICKET = "The ticket could not be fetched: what came looks like an error page.";
const COMMANDS = ["/stop", "/reset", "/compact", "/status", "/help"];

/**
 * The command that a text is, if any. The gateway answers these itself, also during a turn.
 * @param {string} text
 */
export const commandOf = (text) => COMMANDS.find((command) => command === String(text).trim().toLowerCase());

/** A random id. Unlike crypto.randomUUID, it also works on a page served without TLS. */
export const newId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");

/** One conversation, kept open until `close` is called or the gateway refuses the ticket. */
export class Client {
  /** @type {Hello | undefined} The latest greeting. */ hello;
  /** Whether a turn is running, whoever started it. */ running = false;

  #url;
  #getTicket;
  #options;
  #ticket = "";
  #refusedTicket = "";
  #closing = new AbortController();
  #failures = 0;
  #stalls = 0; // since the last pong
  #seq = 0; // the last frame handled
  #history = 0; // frames up to here are older than this client
  #caughtUp = false; // the socket is open and its replay is over, so it is known what to resend
  /** @type {WebSocket | undefined} */ #socket;
  /** @type {ReturnType<typeof setTimeout> | undefined} The next retry, timeout or renewal. */ #timer;
  /** @type {Pending[]} In the order of the calls. */ #inputs = [];
  /** @type {string | undefined} The running turn's id, unless a gap hid it. */ #turn;
  /** @type {string | undefined} A turn that was told to stop and has not ended yet. */ #stopping;
  /** @type {Set<string>} The latest messages and results. */ #seen = new Set();
  /** @type {URL | undefined} The prefix under which a proxy serves the gateway. */ #prefix;

  /**
   * @param {string | URL} url The socket's address, such as wss://agent.example.com/tty.
   * @param {() => string | Promise<string>} getTicket Called for each connection and renewal, and again later if it fails or takes 15 s.
   * @param {Options} [options]
   */
  constructor(url, getTicket, options = {}) {
    this.#url = new URL(url, globalThis.location?.href);
    this.#url.protocol = this.#url.protocol.replace("ws", "http");
    this.#url.searchParams.set("stream", "full");
    if (options.conversationId) this.#url.searchParams.set("conversation_id", options.conversationId);
    this.#getTicket = getTicket;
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
    const conversation = encodeURIComponent(this.hello?.conversation_id ?? "");
    const response = await request(await this.#route(`v1/conversations/${conversation}/files/${encodeURIComponent(id)}`), this.#ticket);
    if (!response.ok) throw new Error(await refusal(response));
    return response.blob();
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

  /** @param {string} path Relative to the gateway's root. */
  async #route(path) {
    this.#prefix ??= await findPrefix(this.#url);
    return new URL(path, this.#prefix ?? this.#url.origin);
  }

  async #connect() {
    try {
      const ticket = await this.#freshTicket();
      if (this.#closed) return;
      const greeting = this.hello;
      const code = await this.#attach((this.#ticket = ticket));
      if (this.#closed) return;
      if (this.hello === greeting) return await this.#explainRefusal();
      if (code === 1009) this.#settle(this.#ownTurn, new Error("The message is too large for the gateway."));
      if ([1002, 1003, 1007].includes(code)) return this.#end("closed", `The gateway closed the connection with code ${code}.`);
      this.#retry(code === 4401 ? "The ticket expired." : "The connection was lost.");
    } catch (error) {
      this.#retry(messageOf(error));
    }
  }

  async #freshTicket() {
    const ticket = (await within(CONNECT_TIMEOUT_MS, this.#closing.signal, Promise.resolve(this.#getTicket()))).trim();
    if (/^$|\n|<\/|^\{\s*"/.test(ticket)) throw new Error(NOT_A_TICKET); // nothing, lines, HTML or JSON
    return ticket;
  }

  /**
   * Opens a socket, and resolves with its close code once it has ended.
   * @param {string} ticket
   * @returns {Promise<number>}
   */
  #attach(ticket) {
    const url = new URL(this.#url);
    url.protocol = url.protocol.replace("http", "ws");
    url.searchParams.set("after", String(this.#seq));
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
        const frame = JSON.parse(data);
        watchdog.heard();
        if (frame.type === "pong" || (frame.type === "error" && frame.id === PING_ID)) this.#stalls = 0;
        else this.#receive(frame);
      };
      socket.onclose = ({ code }) => ended(code);
      socket.onerror = () => ended(); // Node 22 may send no close event after it
    });
  }

  // A WebSocket does not tell why its handshake failed. The same request without an upgrade does.
  async #explainRefusal() {
    const response = await request(this.#url, this.#ticket, { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
    const reason = await refusal(response);
    if (response.status === 426) return this.#retry("The WebSocket did not open. Check that any proxy passes upgrades on.");
    if (response.status === 401 && mayBeWords(this.#ticket)) return this.#retry(`${reason} ${NOT_A_TICKET}`);
    // After a 401 a new ticket may do better, but the same one will not.
    if (response.status === 400 || response.status === 403 || (response.status === 401 && this.#refusedTicket === this.#ticket)) {
      return this.#end("refused", reason);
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

  /** @param {State} state @param {string} reason */
  #end(state, reason) {
    if (this.#closed) return;
    this.#closing.abort();
    this.#caughtUp = this.running = false;
    clearTimeout(this.#timer);
    this.#socket?.close(1000);
    for (const input of this.#inputs.splice(0)) {
      input.reject(Object.assign(new Error(reason), { sent: Boolean(input.sentOn) && input.sentOn === this.#socket }));
    }
    this.#options.onState?.(state, reason);
  }

  /** @param {Frame} frame */
  #receive(frame) {
    if (this.#closed) return;
    const repeat = this.#isRepeat(frame);
    if (frame.type === "hello") this.#greet(frame);
    else this.#seq = frame.seq ?? this.#seq;
    if (frame.type === "auth") this.#planRenewal(frame.expires_at);
    if (!repeat) this.#followTurns(frame);

    const replayed = frame.type === "auth" || this.#seq >= (this.hello?.seq ?? 0);
    if (replayed && !this.running && this.#ownTurn?.doubtful) this.#settle(this.#ownTurn, new Error(LOST));
    if (!this.#caughtUp && (frame.type === "gap" || replayed)) {
      this.#caughtUp = true;
      this.#sendInputs();
      if (this.#stopping) this.#send({ type: "cancel", id: this.#stopping });
    }
    if (repeat) return;
    this.#options.onFrame?.(frame, frame.type === "hello" || (frame.seq ?? Infinity) > this.#history);
    if (frame.type === "hello" && !this.#closed) this.#options.onState?.("open", "");
  }

  /** @param {Hello} hello */
  #greet(hello) {
    const previous = this.hello;
    this.hello = hello;
    this.#failures = 0;
    this.#refusedTicket = "";
    this.#url.searchParams.set("conversation_id", hello.conversation_id);
    this.#planRenewal(hello.expires_at);
    if (hello.epoch === previous?.epoch) return;
    this.#seq = 0;
    this.#history = previous ? 0 : hello.seq;
    this.#loseTrack();
    if (this.#ownTurn?.sentOn) this.#settle(this.#ownTurn, new Error(LOST));
  }

  #loseTrack() {
    this.running = this.hello?.running ?? false;
    this.#turn = undefined;
  }

  /** @param {Frame} frame */
  #followTurns(frame) {
    const own = this.#inputs.find((input) => input.sentOn && (frame.type === "gap" ? !input.command : "id" in frame && input.id === frame.id));
    switch (frame.type) {
      case "gap":
        this.#loseTrack();
        if (!own || own.sentOn === this.#socket) return;
        // Its result may still come. The answer to a renewal marks the end of the replay, even of an empty one.
        own.doubtful = true;
        return this.#send({ type: "auth", token: this.#ticket });
      case "input":
        this.running = true;
        this.#turn = frame.id;
        if (own) own.confirmed = true;
        return;
      case "result":
        if (this.#turn ? frame.id === this.#turn : !frame.command && frame.status !== "rejected") {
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
      // The gateway knows an input's id only while it is in the log. After a gap or a new epoch, a resend could run it twice.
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
      const ticket = await this.#freshTicket().catch(() => this.#ticket);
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

/** No ticket has a blank, as "Bad Gateway" does. A token may, so only the gateway can tell. */
const mayBeWords = (/** @type {string} */ credential) => /\s/.test(credential);

/**
 * Pings a silent socket, since a page cannot see WebSocket pings, and reports one that stays silent.
 * It counts ticks and reads no clock, so that a sleeping laptop or a throttled tab is no stall.
 * @param {WebSocket} socket @param {number} patience In ticks. @param {() => void} stalled
 */
function watch(socket, patience, stalled) {
  let [silence, unsent] = [0, 0];
  const timer = setInterval(() => {
    if (socket.bufferedAmount < unsent) silence = 0; // an upload is moving, and a ping would wait behind it
    unsent = socket.bufferedAmount;
    if (++silence === PING_TICKS && socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type: "ping", id: PING_ID }));
    if (silence === patience) stalled();
  }, TICK_MS);
  return { heard: () => (silence = 0), stop: () => clearInterval(timer) };
}

/**
 * Waits for a ticket, but not for ever.
 * @param {number} ms @param {AbortSignal} closing @param {Promise<string>} ticket
 * @returns {Promise<string>}
 */
function within(ms, closing, ticket) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => giveUp(), ms);
    function giveUp() {
      clearTimeout(timer);
      closing.removeEventListener("abort", giveUp);
      reject(new Error(`The ticket did not come within ${ms / 1000} s.`));
    }
    closing.addEventListener("abort", giveUp);
    ticket.then(resolve, reject).finally(giveUp);
  });
}

/**
 * In /a/b/tty, a folder may be a proxy's prefix or a part of the gateway's own TTY_PATH. The gateway's root is the one
 * that has client.js, which takes no credential: another server on the same host must never be sent one.
 * @param {URL} socketUrl
 */
async function findPrefix(socketUrl) {
  for (let folder = new URL(".", socketUrl); folder.pathname !== "/"; folder = new URL("..", folder)) {
    // Another origin's 404 cannot be read, and fails as a lost connection does.
    const response = await fetch(new URL("client.js", folder), { method: "HEAD", signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) }).catch(() => undefined);
    if (response?.ok && response.headers.get("Content-Type")?.includes("javascript")) return folder;
    if (response && response.status >= 500) throw new Error(await refusal(response));
  }
  return undefined;
}

/**
 * Calls the gateway with a credential. If there is no answer, the error says what to check.
 * @param {URL} url
 * @param {string} credential
 * @param {{method?: string, body?: string, signal?: AbortSignal}} [init]
 */
export async function request(url, credential, init) {
  const headers = { Authorization: `Bearer ${credential}`, ...(init?.body && { "Content-Type": "application/json" }) };
  try {
    return await fetch(url, { ...init, headers });
  } catch (error) {
    const cause = /** @type {Error} */ (error).cause; // only Node gives one
    const advice = cause
      ? `${messageOf(cause)}. Check that it is running, and that NODE_EXTRA_CA_CERTS names its CA if that is a private one.`
      : "check that it is running, that it allows this page's origin, and that the browser trusts its certificate.";
    throw new Error(`Cannot reach the gateway at ${url.host}: ${advice}`, { cause: error });
  }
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
