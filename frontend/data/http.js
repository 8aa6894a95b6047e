// One request to the REST API, with failures turned into sentences.

/** @import { Params } from "../lib/address.js" */
import { link } from "../lib/address.js";

const TIMEOUT_MS = 120_000;

/** Fires "unauthorized" when the server answers 401. */
export const httpEvents = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status 0 if no answer came @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Whether trying again later may work. @param {unknown} error */
export const isPassing = (error) =>
  error instanceof ApiError && (error.status === 0 || error.status === 429 || error.status >= 500);

/** @param {unknown} error */
export const isNotFound = (error) => error instanceof ApiError && error.status === 404;

/** @param {unknown} error */
export const describeError = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} path @param {Params} [params] */
export const apiUrl = (path, params) => link(`api/v1/${path}`, params);

/**
 * @param {string} method @param {string} path under /api/v1
 * @param {{params?: Params, body?: object}} [options]
 * @returns {Promise<any>}
 */
export async function request(method, path, { params, body } = {}) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_MS);
  let reply;
  let text;
  try {
    reply = await fetch(apiUrl(path, params), {
      method,
      headers: method === "GET" ? {} : { "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: timeout.signal,
    });
    text = await reply.text();
  } catch {
    throw new ApiError(0, "The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
  if (reply.ok) return text ? JSON.parse(text) : null;
  if (reply.status === 401) httpEvents.dispatchEvent(new Event("unauthorized"));
  throw new ApiError(reply.status, detailOf(text) ?? `The server answered with status ${reply.status}.`);
}

/** A proxy's error page is not JSON, and is not worth showing. @param {string} text */
function detailOf(text) {
  try {
    const { detail } = JSON.parse(text);
    return typeof detail === "string" ? detail : null;
  } catch {
    return null;
  }
}
