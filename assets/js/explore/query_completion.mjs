// Finds the completions of a query at the caret. The server supplies the vocabulary, already quoted.

// A string or a backticked name, either of which may be unclosed, a word, a number, or an operator.
const TOKEN_PATTERN =
  /"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|`[^`]*`?|[\p{L}_][\p{L}\p{N}_]*|\d[\w.]*|[=!<>]=|\S/gu;
const WORD_PATTERN = /^[\p{L}_]/u;
const QUOTES = ['"', "'", "`"];
const BINARY_KEYWORDS = ["and", "or", "in", "not in"];
const KEYWORDS = [...BINARY_KEYWORDS, "not"];

const isQuoted = (token) => QUOTES.includes(token[0]);
const isClosed = (token) => token.length > 1 && token.at(-1) === token[0];
const isString = (token) => isQuoted(token) && token[0] !== "`";
const isOperand = (token) => !KEYWORDS.includes(token) && /^[\p{L}\p{N}_"'`)\]]/u.test(token);
const toKeywordOption = (name) => ({ name, text: name, suffix: " " });

/** Return the name of the column that `tokens` end by comparing, as in `a ==` or `a in ("x",`, or null. */
function findComparedColumn(tokens) {
  let index = tokens.length - 1;
  if (!["==", "!="].includes(tokens[index])) {
    while (tokens[index] === "," && isString(tokens[index - 1] ?? "")) index -= 2;
    if (!["(", "["].includes(tokens[index]) || tokens[index - 1] !== "in") return null;
    index -= tokens[index - 2] === "not" ? 2 : 1;
  }
  return tokens[index - 1]?.replaceAll("`", "") ?? null;
}

/** Return the options that can follow `previousTokens`, and whether they are a column's categories. */
function listOptions(vocabulary, previousTokens, partialToken) {
  const comparedName = findComparedColumn(previousTokens);
  const categories = vocabulary.columns.find(({ name }) => name === comparedName)?.categories ?? [];
  if (categories.length && partialToken[0] !== "`") return { options: categories, areCategories: true };
  if (isString(partialToken)) return { options: [] };
  if (isOperand(previousTokens.at(-1) ?? "")) return { options: BINARY_KEYWORDS.map(toKeywordOption) };
  if (isQuoted(partialToken)) return { options: vocabulary.columns };
  const functions = vocabulary.functions.map((option) => ({ ...option, suffix: "(" }));
  return { options: [...vocabulary.columns, ...functions, toKeywordOption("not")] };
}

/**
 * Return the options at `caret`, best first, and the range [start, end) of `text` that an option replaces.
 *
 * `isExpected` is true if the options should be displayed without a request: for a partial token or a category.
 */
export function findCompletions(vocabulary, text, caret) {
  const matches = [...text.matchAll(TOKEN_PATTERN)].filter(({ index }) => index < caret);
  const { 0: token = "", index = 0 } = matches.at(-1) ?? {};
  const tokenEnd = index + token.length;
  const isInsideToken = isQuoted(token)
    ? caret < tokenEnd || !isClosed(token)
    : WORD_PATTERN.test(token) && caret <= tokenEnd;
  const partialToken = isInsideToken ? text.slice(index, caret) : "";
  const previousTokens = matches.slice(0, isInsideToken ? -1 : undefined).map((match) => match[0]);
  const { options, areCategories = false } = listOptions(vocabulary, previousTokens, partialToken);
  const search = partialToken.slice(isQuoted(partialToken) ? 1 : 0).toLowerCase();
  const getRank = ({ name }) =>
    name.toLowerCase() === search ? -1 : Number(!name.toLowerCase().startsWith(search));
  // An unclosed quote extends to the end of the text, of which only the part before the caret is replaced.
  const replacesToken = isInsideToken && (!isQuoted(token) || isClosed(token));
  return {
    options: options
      .filter(({ name }) => name.toLowerCase().includes(search))
      .sort((first, second) => getRank(first) - getRank(second)),
    start: caret - partialToken.length,
    end: replacesToken ? tokenEnd : caret,
    isExpected: isInsideToken || areCategories,
  };
}
