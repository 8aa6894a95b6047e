// Who is looking, and what they may do.

/** @import { Session } from "./types.js" */
import { httpEvents, isPassing, request } from "./http.js";

/** @type {Session} */
export let session = { required: false, scope: null, name: null, owner: null };

export const canEdit = () => !session.required || session.scope === "admin";

/** Whether this browser may answer incidents, annotate, stop runs and save views. */
export const canOperate = () => canEdit() || session.scope === "operator";

/** Resolves to whether this browser may read runs. */
export async function loadSession() {
  session = await request("GET", "session");
  return canOperate() || session.scope === "read";
}

/** @param {string} token */
export async function signIn(token) {
  await request("POST", "session", { body: { token } });
  if (await loadSession()) return;
  throw new Error(
    session.scope === "ingest"
      ? "This token can only send data. Use a read, operator or admin token."
      : "The token is right, but this browser did not keep the session cookie.",
  );
}

export const signOut = () => request("DELETE", "session");

/** Calls `listener` once the session has expired or its token was revoked. @param {() => void} listener */
export function whenSignedOut(listener) {
  httpEvents.addEventListener("unauthorized", async () => {
    try {
      if (!(await loadSession())) listener();
    } catch (error) {
      if (!isPassing(error)) throw error;
    }
  });
}
