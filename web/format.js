// Figures as people read them.

export function number(value, decimals = 0) {
  return value.toLocaleString('en', {maximumFractionDigits: decimals});
}

export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
}

export function rate(perSecond) {
  return number(perSecond, perSecond < 100 ? 1 : 0);
}

export function percent(part, whole) {
  return `${number(100 * part / whole)}%`;
}

export function bytes(value) {
  const units = ['B', 'KiB', 'MiB', 'GiB'];
  const power = Math.min(Math.floor(Math.log2(value || 1) / 10), units.length - 1);
  return `${number(value / 1024 ** power, 1)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${number(seconds, seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
