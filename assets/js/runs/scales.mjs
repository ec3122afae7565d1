// Axes of the training curves: conversions between values and pixels, ticks, and number formats.

const createFormat = (options) => new Intl.NumberFormat("en", options).format;
const formatCompact = createFormat({ notation: "compact", maximumSignificantDigits: 9 });
const formatRounded = createFormat({
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const isExtreme = (value) => value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e12);
const formatExponent = (value, digitCount) => Number(value.toPrecision(digitCount)).toExponential();

export const formatStep = createFormat({ maximumFractionDigits: 0 });
export const formatValue = (value) => (isExtreme(value) ? formatExponent(value, 4) : formatRounded(value));
export const formatTick = (value) =>
  isExtreme(value) ? formatExponent(value, 9) : formatCompact(value).replace("K", "k");

/** Return at most about `count` multiples of 1, 2 or 5 times a power of ten, from `low` to `high`. */
function listLinearTicks(low, high, count, minInterval) {
  const roughInterval = Math.max(minInterval, (high - low) / count);
  const power = 10 ** Math.floor(Math.log10(roughInterval));
  const interval = power * ([1, 2, 5].find((factor) => factor * power >= roughInterval) ?? 10);
  const first = Math.ceil(low / interval);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * interval + 0).filter(
    (tick) => tick <= high,
  );
}

function listLogTicks(low, high, count) {
  const [lowExponent, highExponent] = [Math.log10(low), Math.log10(high)];
  const decadeCount = highExponent - lowExponent;
  if (decadeCount < 1) return listLinearTicks(low, high, count, 0);
  const factors = 3 * decadeCount <= count + 1 ? [1, 2, 5] : decadeCount < 3 ? [1, 3] : [1];
  return listLinearTicks(Math.floor(lowExponent), highExponent, count, 1)
    .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent))
    .filter((tick) => tick >= low && tick <= high);
}

/**
 * Map the values from `low` to `high` to the pixels from `start` to `end`.
 *
 * @param padding The margin on each side, as a fraction of the range.
 * @param isLog If true, the scale is logarithmic, and `toPixel` is NaN for values up to 0.
 * @param minInterval The least distance between linear ticks.
 */
export function createScale([low, high], [start, end], { padding = 0, isLog = false, minInterval = 0 }) {
  const transform = isLog ? (value) => (value > 0 ? Math.log10(value) : Number.NaN) : (value) => value;
  const invert = isLog ? (exponent) => 10 ** exponent : (value) => value;
  const [first, last] = [transform(low), transform(high)];
  const isConstant = last - first <= 1e-12 * Math.abs(first);
  const margin = isConstant ? Math.abs(first) / 10 || 1 : padding * (last - first);
  const [minimum, maximum] = [first - margin, last + margin];
  const pixelsPerUnit = (end - start) / (maximum - minimum);
  return {
    toPixel: (value) => start + (transform(value) - minimum) * pixelsPerUnit,
    toValue: (pixel) => invert(minimum + (pixel - start) / pixelsPerUnit),
    listTicks(spacingPixels) {
      const count = Math.max(2, Math.floor(Math.abs(end - start) / spacingPixels));
      return isLog
        ? listLogTicks(invert(minimum), invert(maximum), count)
        : listLinearTicks(minimum, maximum, count, minInterval);
    },
  };
}
