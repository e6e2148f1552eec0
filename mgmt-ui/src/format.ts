export type Units = readonly (readonly [name: string, size: number])[];

export const TIME_UNITS: Units = [
  ["ms", 1],
  ["seconds", 1000],
  ["minutes", 60_000],
  ["hours", 3_600_000],
  ["days", 86_400_000],
];

export const BYTE_UNITS: Units = ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, n) => [
  unit,
  1024 ** n,
]);

const ABSENT = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function count(value?: number | bigint | null): string {
  return value == null ? ABSENT : whole.format(value);
}

export function compact(value: number): string {
  return short.format(value);
}

export function counted(value: number, noun: string, plural = `${noun}s`): string {
  return `${count(value)} ${value === 1 ? noun : plural}`;
}

export function rate(value = 0): string {
  return `${(Math.abs(value) < 100 ? rough : whole).format(value)}/s`;
}

export function bytes(amount?: number | bigint): string {
  if (amount === undefined) return ABSENT;
  const value = Number(amount);
  const [name, size] = BYTE_UNITS.findLast(([, size]) => size <= value) ?? ["B", 1];
  return `${(value / size < 100 ? rough : whole).format(value / size)} ${name}`;
}

export function byteRate(value = 0): string {
  return `${bytes(value)}/s`;
}

/** The largest unit of which the value is a whole number. */
export function exactUnit(value: number, units: Units): Units[number] {
  return units.findLast(([, size]) => size === 1 || (value > 0 && value % size === 0)) ?? ["", 1];
}

export function exactly(value: number, units: Units): string {
  const [name, size] = exactUnit(value, units);
  return `${count(value / size)} ${value === size && name !== "ms" ? name.replace(/s$/, "") : name}`;
}

export function duration(milliseconds: number): string {
  const seconds = Math.floor(milliseconds / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** In the browser's time zone. Sweden writes dates as ISO 8601 does. */
export function moment(time: number | string): string {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : date.toLocaleString("sv");
}

export function yesNo(value: boolean): string {
  return value ? "Yes" : "No";
}
