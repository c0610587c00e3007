// The daemon's API, through the WebSocket of `blitz ui`. See bridge.py for the other end.

import { Store } from "./store.js";

/** @import { Calls } from "../types.js" */
/** @typedef {keyof Calls} Method */
/**
 * @template T
 * @typedef {T extends (infer E)[] ? DeepPartial<E>[] : T extends object ? { [K in keyof T]?: DeepPartial<T[K]> } : T} DeepPartial
 */
/**
 * @template {Method} M
 * @typedef {DeepPartial<Calls[M]["request"]> & { directory?: string }} Asked
 * `directory` is the folder that the call is made from. Default: where `blitz ui` was started.
 */
/**
 * @template {Method} M
 * @typedef {Calls[M]["response"]} Answer
 */

const RETRY_MS = 1000;
const PING_MS = 3000;
const REVOKED = 4403;
const REMEDY =
  location.protocol === "https:"
    ? "If this lasts, load the page again."
    : "If it has ended, run it again and open the new address.";
const UNREACHABLE = `\`blitz ui\` can't be reached. ${REMEDY}`;

export class ApiError extends Error {
  /** @param {{ status: string, message: string }} error */
  constructor({ status, message }) {
    super(message);
    this.status = status;
  }
}

/** The workspace in which `blitz ui` was started. Empty until the first connection. */
export const defaultWorkspace = new Store("");

/** @type {Map<number, { onResponse: (response: never) => void, onEnd: (error: ApiError | null) => void }>} */
const pending = new Map();
let lastId = 0;
/** @type {Promise<WebSocket> | null} */
let connection = null;
/** Gives up the connection, and fails its calls. */
let drop = () => {};

/** @returns {Promise<WebSocket>} */
function connect() {
  return new Promise((resolve) => {
    const path = defaultWorkspace.value ? "api?reconnect" : "api";
    const socket = new WebSocket(new URL(path, location.href.replace(/^http/, "ws")));
    socket.onopen = () => resolve(socket);
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      const handlers = pending.get(message.id);
      if (message.workspace) defaultWorkspace.set(message.workspace);
      else if (message.response) handlers?.onResponse(/** @type {never} */ (message.response));
      else if (pending.delete(message.id)) handlers?.onEnd(message.error && new ApiError(message.error));
    };
    socket.onclose = ({ code }) => (code === REVOKED ? location.reload() : drop());
    drop = () => {
      socket.onclose = socket.onmessage = null;
      socket.close();
      connection = null;
      const interrupted = [...pending.values()];
      pending.clear();
      for (const handlers of interrupted)
        handlers.onEnd(new ApiError({ status: "UNAVAILABLE", message: UNREACHABLE }));
    };
  });
}

/** @param {object} message */
function send(message) {
  connection ??= connect();
  connection.then((socket) => {
    // If it is closing, `onclose` is about to fail the call.
    if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
  });
}

/**
 * @template {Method} M
 * @param {M} method
 * @param {Asked<M>} asked
 * @param {(response: Answer<M>) => void} onResponse
 * @param {(error: ApiError | null) => void} onEnd
 * @returns {() => void} What cancels it.
 */
function begin(method, { directory, ...request }, onResponse, onEnd) {
  const id = ++lastId;
  pending.set(id, { onResponse, onEnd });
  send({ id, method, request, directory });
  return () => pending.delete(id) && send({ id, cancel: true });
}

/**
 * Every response of a stream that ends. Rejects with an ApiError.
 * @template {Method} M
 * @param {M} method
 * @param {Asked<M>} asked
 * @returns {Promise<Answer<M>[]>}
 */
export function collect(method, asked) {
  return new Promise((resolve, reject) => {
    /** @type {Answer<M>[]} */
    const parts = [];
    begin(
      method,
      asked,
      (part) => parts.push(part),
      (error) => (error ? reject(error) : resolve(parts)),
    );
  });
}

/**
 * Rejects with an ApiError. It is never sent twice from here, since it may have taken effect.
 * @template {Method} M
 * @param {M} method
 * @param {Asked<M>} asked
 */
export async function call(method, asked) {
  return (await collect(method, asked))[0];
}

/**
 * Follow a stream, and open it again after each outage. Any other error ends it.
 * @template {Method} M
 * @param {M} method
 * @param {() => Asked<M>} ask Says where to go on from.
 * @param {(response: Answer<M>) => void} onResponse
 * @param {(error: ApiError) => void} onError Told of outages too, whose status is UNAVAILABLE.
 * @returns {() => void} What stops it.
 */
export function watch(method, ask, onResponse, onError) {
  let cancel = () => {};
  function open() {
    cancel = begin(method, ask(), onResponse, (error) => {
      if (error?.status === "UNAVAILABLE") {
        const timer = setTimeout(open, RETRY_MS);
        cancel = () => clearTimeout(timer);
      }
      if (error) onError(error);
    });
  }
  open();
  return () => cancel();
}

/** After a phone has slept or changed networks, a dead connection can look open for minutes. */
function dropUnlessAlive() {
  if (document.hidden || !connection) return;
  const timer = setTimeout(drop, PING_MS);
  collect("Ping", {})
    .catch(() => {})
    .finally(() => clearTimeout(timer));
}

document.addEventListener("visibilitychange", dropUnlessAlive);
addEventListener("online", dropUnlessAlive);
addEventListener("pageshow", ({ persisted }) => persisted && dropUnlessAlive());
