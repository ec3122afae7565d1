// Feedback events wait in localStorage until the server has stored them, so no reload or restart loses one.

const getKeyPrefix = (sessionId) => `rlvisitorPress ${sessionId} `;

let lastTimestamp = 0;

/** Return the localStorage keys of a session's unsent events, oldest first. */
export function listUnsentKeys(sessionId) {
  return Object.keys(localStorage)
    .filter((key) => key.startsWith(getKeyPrefix(sessionId)))
    .sort();
}

export const hasUnsentEvents = (sessionId) => listUnsentKeys(sessionId).length > 0;

export function enqueueEvent(sessionId, event) {
  // Strictly increasing, because the keys define the order of the events.
  lastTimestamp = Math.max(Date.now(), lastTimestamp + 1);
  const key = `p${lastTimestamp.toString(36)}-${Math.random().toString(36).slice(2)}`;
  localStorage[getKeyPrefix(sessionId) + key] = JSON.stringify({ key, ...event });
}
