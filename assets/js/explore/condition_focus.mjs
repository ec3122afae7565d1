// The part of the selection that the agent cards depend on.

/** Return a query with only the condition tokens of `query`'s focus, or no update if it equals `previous`. */
export function getConditionFocus(query, previous) {
  const entries = [...new URLSearchParams(query ?? "")].filter(
    ([key, value]) => key === "focus" && value.startsWith("condition:"),
  );
  const focusQuery = new URLSearchParams(entries).toString();
  return focusQuery === previous ? window.dash_clientside.no_update : focusQuery;
}
