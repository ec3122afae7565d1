// Numeric helpers.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const sortNumbers = (numbers) => numbers.toSorted((a, b) => a - b);

/** Round `value` to well within a pixel of an axis that shows `[low, high]`, to keep links short. */
export function roundToRange(value, [low, high]) {
  return Number(value.toFixed(clamp(4 - Math.floor(Math.log10(high - low)), 0, 20)));
}
