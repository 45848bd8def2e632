// Formatting of numbers, times and lists.

const MAX_LISTED_ITEMS = 8;
const UNIT_SECONDS = Object.entries({ day: 86_400, hour: 3_600, minute: 60, second: 1 });

export const formatInteger = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (ratio) => ratio.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
export const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** Format a number to `digits` significant digits. Text, such as a category, is unchanged; null is a dash. */
export function formatValue(value, digits = 5) {
  if (typeof value !== "number") return value ?? "–";
  const isExtreme = value !== 0 && (Math.abs(value) >= 1e9 || Math.abs(value) < 1e-4);
  const notation = isExtreme ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: digits, notation }).replace("-", "−");
}

export function formatDuration(seconds) {
  const [unit, unitSeconds] = UNIT_SECONDS.find((entry) => seconds >= entry[1]) ?? UNIT_SECONDS.at(-1);
  return formatCount(Math.round((10 * seconds) / unitSeconds) / 10, unit);
}

export function formatList(items) {
  const omittedCount = items.length - MAX_LISTED_ITEMS;
  const suffix = omittedCount > 0 ? ` and ${formatInteger(omittedCount)} more` : "";
  return items.slice(0, MAX_LISTED_ITEMS).join(", ") + suffix;
}
